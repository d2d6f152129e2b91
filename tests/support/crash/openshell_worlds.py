"""Worlds whose container belongs to an OpenShell gateway."""

import re

from support import collection
from support.containers.images import sandbox_image
from support.crash.worlds import BROKEN_APP, World
from support.openshell.protos import is_sound
from support.openshell.steps import fetch
from support.scenes import AT_ONCE
from support.waiting import free_port, is_listening

_START = "/usr/local/bin/nemoclaw-start"


class OpenShellWorld(World):
    """A sandbox that NemoClaw does not know, and that has no forward."""

    label, agent, august = "openshell.ai/sandbox-name", None, False
    health = {"command": ["grep", "-q", "trap", _START], "settle": 0}  # noqa: RUF012
    scope = {"outside_changes": "ignore"}  # noqa: RUF012

    def __init__(self, client, name, directory, new_tag, gateway):
        super().__init__(client, name, directory)
        self.gateway = gateway
        self.deaf_phases = ("Stopped", "Error") if gateway.error_is_final else ("Stopped",)
        self.image = sandbox_image(client, new_tag("agent"), august=self.august)
        broken = {_START: (BROKEN_APP.format(1), 0o755)}
        self.broken_image = sandbox_image(client, new_tag("broken"), files=broken, august=self.august)

    def new_lifeboat(self):
        lifeboat = collection.for_gateway(self.gateway, self.store)
        lifeboat.options["name"] = self.name
        return lifeboat

    def create(self):
        self.sandbox = self.gateway.create_sandbox(self.name, self.image, started=True, agent=self.agent)

    def phase(self):
        return self.gateway.phase(self.name)

    def answers(self, container):
        assert is_sound(self.gateway.database), "the gateway's database is damaged"
        return self.phase() == "Ready" and super().answers(container)

    def without_names(self, line):
        return super().without_names(line.replace(self.sandbox.id, "ID"))

    def destroy(self):
        super().destroy()
        self.gateway.delete_sandbox(self.name)

    close = destroy


class NemoClawWorld(OpenShellWorld):
    """One with NemoClaw's agent and lock, a forward to the agent, and a forward of the user's own."""

    agent, health, scope, august = "openclaw", AT_ONCE, {}, True

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.directories.append(self.gateway.nemoclaw_dir)
        self.foreign_directories = (str(self.gateway.nemoclaw_dir),)

    def create(self):
        super().create()
        self.ports = [self.sandbox.port, free_port()]
        for port in self.ports:
            self.gateway.run("forward", "start", "--background", port, self.name)

    def prepare(self):
        for lock in self._locks():
            lock.unlink()
        (self.gateway.nemoclaw_dir / f"gateways/{self.gateway.port}/state/mcp-lifecycle-locks").mkdir(
            parents=True, exist_ok=True
        )
        self.is_sound = self.is_sound and all(map(is_listening, self.ports))
        super().prepare()

    def answers(self, container):
        # The user's own forward is put back if it can be, and nothing remembers it after that.
        is_open = all(map(is_listening, self.ports[: 1 if "put back" in self.warnings else 2]))
        return is_open and super().answers(container) and fetch(self.sandbox.port, "/health")[0] == 200

    def _locks(self):
        return list(self.gateway.nemoclaw_dir.rglob("mcp-lifecycle-locks/*"))

    def leftovers(self):
        return super().leftovers() + self._locks()

    def without_names(self, line):
        line = super().without_names(line.replace(str(self.gateway.nemoclaw_dir), "NEMOCLAW"))
        return re.sub(r"(?<=[ /-])\d{5}\b", "PORT", line)
