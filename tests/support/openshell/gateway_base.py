"""What the real gateway and the stand-in have in common: everything that tests see of either."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import signal
import subprocess
import tempfile
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import docker.errors
from support.containers.clones import agent_command, create_clone
from support.containers.images import is_from_august
from support.waiting import free_port, is_listening, wait_until

# One version of each generation: Error heals in the first, and is final in the second.
HEALING = "0.0.106"
FINAL = "0.0.111"
NEMOCLAW_RELEASE = "0.0.145"
# The agents that run as a server, and where NemoClaw mounts the volume that holds their state.
STATE_DIRECTORIES = {"openclaw": "/sandbox/.openclaw", "hermes": "/sandbox/.hermes"}


def error_is_final_in(version) -> bool:
    return tuple(map(int, version.split("-")[0].split(".")[:3])) >= (0, 0, 111)


class ServerCommand(NamedTuple):
    """Runs the gateway in the foreground. SIGTERM shuts it down cleanly, and SIGKILL crashes it."""

    argv: list[str]
    env: dict[str, str]


@dataclass
class Sandbox:
    gateway: Gateway = field(repr=False)
    name: str
    id: str
    port: int | None
    volume: str | None = None

    @property
    def token_path(self) -> Path:
        return self.gateway.token_path(self.id)

    def containers(self) -> list[str]:
        """Return the full IDs of its containers, newest first."""
        return self.gateway.containers(f"openshell.ai/sandbox-id={self.id}")

    def start_agent_beside(self) -> None:
        """Run the agent next to the keepalive, as old NemoClaw did: the container's next start forgets it."""
        self.await_agent(
            f"NEMOCLAW_DASHBOARD_PORT={self.port or 18789} setsid nemoclaw-start </dev/null >/dev/null 2>&1 &"
        )

    def await_agent(self, first="") -> None:
        url = f"http://127.0.0.1:{self.port or 18789}/health"
        script = f"{first} until wget -q -Y off -O /dev/null {url} 2>/dev/null; do sleep 0.05; done; echo up"
        command = ["sandbox", "exec", "-n", self.name, "--no-tty", "--timeout", "20", "--", "sh", "-c", script]
        # On a busy machine the real supervisor can report 1 for a brief command that succeeded.
        result = self.gateway.run(*command, check=False)
        if result.stdout != "up\n":
            raise AssertionError(f"the agent of {self.name} did not answer: {result}")


@dataclass
class PhaseHistory:
    phases: list[str | None]

    def note(self, phase):
        if phase != self.phases[-1]:
            self.phases.append(phase)


class Gateway:
    """A private OpenShell gateway. Subclasses supply these attributes, and what raises NotImplementedError."""

    live: bool
    cli: str
    error_is_final: bool
    server_command: ServerCommand

    def __init__(self, client, directory):
        self.client = client
        self.directory = Path(directory).resolve()
        self.port = free_port()
        self.name = f"nemoclaw-{self.port}"
        # Both the label that separates this gateway's containers and the name of their network.
        self.namespace = f"lifeboat-test-{os.urandom(4).hex()}"
        self.state_home = self.directory / "state"
        self.env = {"XDG_CONFIG_HOME": str(self.directory / "config"), "XDG_STATE_HOME": str(self.state_home)}
        self.nemoclaw_dir = self.directory / "nemoclaw"
        self._config = self.directory / "config" / "openshell"
        self._rows = {}
        self._volumes = {}
        self._write_registry()
        metadata = {
            "name": self.name,
            "gateway_endpoint": f"http://127.0.0.1:{self.port}",
            "is_remote": False,
            "gateway_port": self.port,
            "auth_mode": "plaintext",
        }
        _write_json(self._config / "gateways" / self.name / "metadata.json", metadata)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def command(self, *args) -> list[str]:
        return [self.cli, "-g", self.name, "--workspace", "default", *map(str, args)]

    def environment(self) -> dict[str, str]:
        return {"HOME": str(self.directory), "PATH": os.environ["PATH"], **self.env}

    def run(self, *args, check=True, env=None) -> subprocess.CompletedProcess:
        """Run the CLI against this gateway; `env` adds variables."""
        command = self.command(*args)
        # Files, not pipes: a background forward keeps both streams open.
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
            status = subprocess.call(
                command,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                env={**self.environment(), **(env or {})},
                timeout=120,
            )
            result = subprocess.CompletedProcess(command, status, _text_of(out), _text_of(err))
        if check and status:
            raise AssertionError(f"openshell {args} exited with {status}:\n{result.stdout}{result.stderr}")
        return result

    def phase(self, name) -> str | None:
        """Return the sandbox's phase, or None once the gateway has no record of it."""
        return (self._record(name) or {}).get("phase")

    @contextlib.contextmanager
    def watch(self, name):
        """Collect, in `.phases`, the successive phases that the sandbox goes through."""
        history = PhaseHistory([self.phase(name)])
        with self._following(name, history):
            yield history
        history.note(self.phase(name))

    @contextlib.contextmanager
    def down(self, clean=False):
        """Crash the gateway, which leaves its containers running, or shut it down cleanly, which stops them.

        Afterwards it is started again, unless something has run `server_command` meanwhile.
        """
        self._halt(clean)
        try:
            yield
        finally:
            if self._servers():
                wait_until(self._answers, "the gateway to answer")
            else:
                self.start()

    def create_sandbox(self, name, image, *, agent="openclaw", started=None, row=None, flags=()) -> Sandbox:
        """Make a Ready sandbox as NemoClaw does: its agent answers, its state is on a volume, its row pins its ID.

        From an image of August it has no volume and no fingerprint, and its command is a keepalive. So it is with an
        `agent` of None, which also keeps it out of the registry. `started` overrules whether the command is the
        agent. The fields of `row` are added to the registry's, and `flags` go to `sandbox create`.
        """
        port, is_todays = free_port(), not is_from_august(self.client, image)
        volume = self._state_volume(name, agent) if is_todays and agent in STATE_DIRECTORIES else None
        if volume:
            mount = {"type": "volume", "source": volume, "target": STATE_DIRECTORIES[agent], "read_only": False}
            flags = _with_mount(flags, mount)
        started = bool(volume) if started is None else started
        if self.error_is_final:
            ending = ["--detach", "--", *(agent_command(port) if started else ["sleep", "infinity"])]
        else:
            ending = ["--", "true"]
        result = self.run(
            "sandbox", "create", "--name", name, "--from", image, *flags, "--no-tty", *ending, check=False
        )
        # The status of `true` can be lost like that of any brief command, and the sandbox is there all the same.
        if result.returncode and "ssh exited with status" not in result.stderr:
            raise AssertionError(f"cannot create {name}:\n{result.stdout}{result.stderr}")
        wait_until(lambda: self.phase(name) == "Ready", f"{name} to be Ready")
        sandbox = Sandbox(self, name, self._record(name)["id"], port, volume)
        if started:
            if not self.error_is_final:
                self.replace_keepalive(sandbox)
            sandbox.await_agent()
        if agent:
            self._rows[name] = {
                "name": name,
                "agent": agent,
                "openshellDriver": "docker",
                "gatewayName": self.name,
                "gatewayPort": self.port,
                "dashboardPort": sandbox.port,
                **(_todays_fields(sandbox) if is_todays else {}),
            }
            self.update_row(name, **(row or {}))
        return sandbox

    def _state_volume(self, name, agent):
        labels = {"managed": "true", "schema": "1", "sandbox": name, "target": STATE_DIRECTORIES[agent]}
        labels = {f"io.nvidia.nemoclaw.{agent}-state.{key}": value for key, value in labels.items()}
        self._volumes[name] = self.client.create_volume(f"nemoclaw-{agent}-state-v1-{name}", labels=labels)["Name"]
        return self._volumes[name]

    def _remove_volume(self, name):
        # A namesake on another gateway shares it, and the last of them removes it.
        with contextlib.suppress(docker.errors.APIError):
            if volume := self._volumes.pop(name, None):
                self.client.remove_volume(volume)

    def update_row(self, name, /, **fields) -> None:
        """Set fields of a sandbox's row in NemoClaw's registry."""
        self._rows[name].update(fields)
        self._write_registry()

    def delete_sandbox(self, name) -> None:
        """Remove every trace of a sandbox, whatever a test left of it."""
        self._stop_forwards(name)
        self._remove_containers(f"openshell.ai/sandbox-name={name}")
        self._forget(name)
        self._remove_volume(name)
        self._rows.pop(name, None)
        self._write_registry()

    def close(self) -> None:
        self._stop_forwards()
        self._halt(clean=False)
        self._remove_containers()
        for name in list(self._volumes):
            self._remove_volume(name)
        with contextlib.suppress(docker.errors.NotFound):
            self.client.remove_network(self.namespace)

    def containers(self, *labels) -> list[str]:
        labels = [f"openshell.ai/sandbox-namespace={self.namespace}", *labels]
        return [row["Id"] for row in self.client.containers(all=True, filters={"label": labels})]

    def token_path(self, sandbox_id) -> Path:
        return self.state_home / "openshell/docker-sandbox-tokens" / self.namespace / sandbox_id / "sandbox.jwt"

    def start(self):
        raise NotImplementedError

    def _halt(self, clean):
        """End the gateway's process, whoever ran `server_command`."""
        for pid in self._servers():
            _send(pid, signal.SIGTERM if clean else signal.SIGKILL)
        wait_until(lambda: not self._servers() and not is_listening(self.port), "the gateway to end", seconds=60)

    def _servers(self):
        # The arguments name this gateway's own directory. An interpreter may precede them.
        argv = self.server_command.argv
        return _processes(lambda words: words[-len(argv) :] == argv)

    def _answers(self):
        return is_listening(self.port) and self.run("sandbox", "list", "-o", "json", check=False).returncode == 0

    def replace_keepalive(self, sandbox):
        (old,) = sandbox.containers()
        name = self.client.inspect_container(old)["Name"]
        self.run("sandbox", "stop", sandbox.name)
        clone = create_clone(self.client, sandbox)
        self.client.remove_container(old)
        self.client.rename(clone, name.lstrip("/"))
        self.run("sandbox", "start", sandbox.name)

    def _forget(self, name):
        raise NotImplementedError

    def _record(self, name):
        raise NotImplementedError

    def _following(self, name, history):
        raise NotImplementedError

    def _stop_forwards(self, only=None):
        for pid_file in (self._config / "forwards").glob("*.pid"):
            name, _, port = pid_file.stem.rpartition("-")
            if only in (None, name):
                self.run("forward", "stop", port, name, check=False)

        def is_service_forward(words):
            return {self.name, "forward", "service", only or self.name} <= set(words)

        # Another run may have a gateway of the same name in a network namespace of its own, but not the same home.
        def ours():
            home = f"XDG_CONFIG_HOME={self.env['XDG_CONFIG_HOME']}"
            return [pid for pid in _processes(is_service_forward) if home in _words(pid, "environ")]

        for pid in ours():
            _send(pid, signal.SIGKILL)
        wait_until(lambda: not ours(), "the service forwards to end")

    def _remove_containers(self, *labels):
        def all_gone():
            found = self.containers(*labels)
            for container in found:
                # Refused while another removal is under way, and then it is enough to look again.
                with contextlib.suppress(docker.errors.APIError):
                    self.client.remove_container(container, force=True, v=True)
            return not found

        wait_until(all_gone, "the containers to be removed", seconds=120)

    def _write_registry(self):
        registry = {"defaultSandbox": next(iter(self._rows), None), "sandboxes": self._rows}
        _write_json(self.nemoclaw_dir / "gateways" / str(self.port) / "sandboxes.json", registry)


def _with_mount(flags, mount):
    """Add a mount to the flags of `sandbox create`, which takes only one driver configuration."""
    flags = list(flags)
    if "--driver-config-json" not in flags:
        flags += ["--driver-config-json", "{}"]
    place = flags.index("--driver-config-json") + 1
    config = json.loads(flags[place])
    config.setdefault("docker", {}).setdefault("mounts", []).append(mount)
    flags[place] = json.dumps(config)
    return flags


def _todays_fields(sandbox):
    return {
        "nemoclawVersion": NEMOCLAW_RELEASE,
        "managedStartupProtocol": "identity-bound",
        "lifecycleGeneration": str(uuid.uuid4()),
        "lifecycleLiveIdentityFingerprint": hashlib.sha256(sandbox.id.encode()).hexdigest(),
        "openshellGatewayStateDir": None,
        "stopped": False,
    }


def _processes(matches):
    return [int(pid) for pid in os.listdir("/proc") if pid.isdigit() and matches(_words(pid, "cmdline"))]


def _words(pid, file):
    try:
        return Path(f"/proc/{pid}/{file}").read_text(errors="replace").split("\0")[:-1]
    except OSError:
        return []


def _send(pid, number):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)


def _write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".tmp")
    draft.write_text(json.dumps(value, indent=2))
    draft.replace(path)


def _text_of(file):
    return os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0).decode(errors="replace")
