"""What tests see of a gateway of OpenShell 0.1: the stand-in, or the running one that LIFEBOAT_LIVE_GATEWAY names."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
from dataclasses import dataclass, field

from support.containers.plain import shell
from support.openshell.gateway_base import Gateway
from support.waiting import wait_until

LATEST = "0.1.11"
# Ends with the status that is written into that file, at once and not at a later start.
ENDS_ON_REQUEST = ["sh", "-c", "until [ -s /tmp/end ]; do sleep 0.1; done; s=$(cat /tmp/end); rm /tmp/end; exit $s"]


@dataclass
class Sandbox:
    gateway: TwoContainerGateway = field(repr=False)
    name: str
    id: str
    workspace: str = "default"

    def _container(self, role):
        labels = [f"openshell.ai/sandbox-id={self.id}", f"openshell.ai/isolation-role={role}"]
        return next((row["Id"] for row in self.gateway.client.containers(all=True, filters={"label": labels})), None)

    @property
    def workload(self):
        return self._container("sandbox")

    @property
    def supervisor(self):
        return self._container("supervisor")

    @property
    def state(self):
        """Return its phase and the reason of its condition Ready, or None once the gateway has no record of it."""
        record = self.gateway.record(self.name, self.workspace)
        return record and (
            record["phase"],
            next(each["reason"] for each in record["conditions"] if each["type"] == "Ready"),
        )

    def reach(self, phase):
        wait_until(lambda: (self.state or [None])[0] == phase, f"phase {phase}")

    def run(self, *arguments, **options):
        return self.gateway.run(*arguments, "--workspace", self.workspace, **options)

    def ask(self, verb, seconds=2):
        """Run `sandbox stop` or the like, and return its error on one line, or "" if it succeeds."""
        done = self.run("sandbox", verb, self.name, check=False, env={"OPENSHELL_LIFECYCLE_TIMEOUT": str(seconds)})
        return " ".join(done.stderr.replace("│", " ").split()) if done.returncode else ""

    def sh(self, script):
        """Run a script through the engine, which works in any phase while the workload runs."""
        return shell(self.workload, script, user="sandbox")

    def execute(self, *command):
        place = ["--workspace", self.workspace, "sandbox", "exec", "-n", self.name]
        return self.gateway.run(*place, "--no-tty", "--no-login-shell", "--", *command, check=False)

    def end_main_process(self, status):
        self.execute("sh", "-c", f"echo {status} > /tmp/end")
        self.reach("Error" if status else "Completed")


class TwoContainerGateway(Gateway):
    def command(self, *args):
        return [self.cli, "-g", self.name, *map(str, args)]

    def create(self, name, image, *flags, command=ENDS_ON_REQUEST, workspace="default") -> Sandbox:
        ending = ["--detach", *(["--", *command] if command else [])]
        self.run("--workspace", workspace, "sandbox", "create", "--name", name, "--from", image, *flags, *ending)
        return self.sandbox(name, workspace)

    def sandbox(self, name, workspace="default"):
        return Sandbox(self, name, self.record(name, workspace)["id"], workspace)

    def record(self, name, workspace="default"):
        done = self.run("--workspace", workspace, "sandbox", "get", name, "-o", "json", check=False)
        return None if done.returncode else json.loads(done.stdout)


class RunningGateway(TwoContainerGateway):
    """A real gateway with the Docker driver that this user runs already. Only what a test creates there is touched."""

    live = True

    def __init__(self, client, directory):
        super().__init__(client, directory)
        self.name, self.cli, self._created = os.environ["LIFEBOAT_LIVE_GATEWAY"], shutil.which("openshell"), []
        self.env = {name: value for name, value in os.environ.items() if name == "HOME" or name.startswith("XDG_")}
        self.version = subprocess.check_output([self.cli, "--version"], text=True).split()[-1]

    def start(self):
        self.run("status")

    def create(self, name, *arguments, **options):
        self._created.append(name)
        return super().create(name, *arguments, **options)

    def remove_all(self):
        while self._created:
            self.run("sandbox", "delete", self._created.pop(), check=False)

    close = remove_all
