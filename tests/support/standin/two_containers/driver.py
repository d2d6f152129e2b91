"""Makes, starts, stops and removes a sandbox's two containers, as OpenShell 0.1's Docker and Podman drivers do."""

import contextlib
import hashlib
import io
import json
import shlex
import shutil
import tarfile
from pathlib import Path

import docker.errors
from support.containers.images import SANDBOX_UID
from support.containers.plain import NO_SECCOMP
from support.standin.records import WRONG_STATE, Refusal

_PROGRAM = Path(__file__).with_name("openshell-sandbox")
_CHANNEL = "/.openshell/channel"
_SUPERVISOR = f"trap 'exit 0' TERM; cat {_CHANNEL}/sandbox/session & wait $!; exit 1"
# What a backup must never hold.
CHANNEL_KEY = b"the private key of the channel"


class Driver:
    def __init__(self, gateway):
        self._gateway, self._client, self._is_podman = gateway, gateway.client, gateway.is_podman
        self.program = f"{'/opt/openshell/bin' if self._is_podman else '/.openshell/runtime'}/openshell-sandbox"

    def container(self, record, role="sandbox"):
        """Return the list's entry of one of a sandbox's containers, or None."""
        labels = [f"openshell.ai/sandbox-id={record.id}", f"openshell.ai/isolation-role={role}"]
        found = self._client.containers(all=True, filters={"label": labels})
        if len(found) > 1:
            raise Refusal("multiple managed Docker workloads match the native identity", WRONG_STATE)
        return found[0] if found else None

    def directory(self, record):
        return self._gateway.token_path(record.id).parent

    def workspace_root(self, record):
        working = self._client.inspect_image(record.image)["Config"].get("WorkingDir")
        return working if working not in (None, "", "/") else "/sandbox"

    def _labels(self, record, role):
        labels = {"sandbox-id": record.id, "sandbox-name": record.name, "isolation-role": role}
        labels["sandbox-namespace"] = "" if self._is_podman else self._gateway.namespace
        if role == "sandbox" or self._is_podman:
            labels["sandbox-workspace"] = record.workspace
        marker = {"openshell.managed": "true"} if self._is_podman else {"openshell.ai/managed-by": "openshell"}
        return {**marker, **{f"openshell.ai/{key}": value for key, value in labels.items()}}

    def _volume_names(self, record):
        suffix = record.id if self._is_podman else hashlib.sha256(record.id.encode()).hexdigest()[:32]
        workspace = f"openshell-sandbox-{suffix}-workspace" if self._is_podman else f"openshell-workspace-{suffix}"
        return f"openshell-channel-{suffix}", f"openshell-control-{suffix}", workspace

    def create(self, record, host_config):
        image = self._client.inspect_image(record.image)
        channel, control, workspace = self._volume_names(record)
        volumes = {_CHANNEL: channel, f"{_CHANNEL}/control": control}
        if self.workspace_root(record) == "/sandbox" and (self._is_podman or self._gateway.persists_workspace):
            volumes["/sandbox"] = workspace
        own = [
            {"Type": "volume", "Source": self._client.create_volume(name)["Name"], "Target": target}
            | {"ReadOnly": name == control and not self._is_podman, "VolumeOptions": {"NoCopy": not self._is_podman}}
            for target, name in volumes.items()
        ]
        own += [{"Type": "bind", "Source": str(_PROGRAM), "Target": self.program, "ReadOnly": True}] * self._is_podman
        labels = {
            "openshell.ai/caller-driver-config-used": str(bool(host_config["Mounts"])).lower(),
            "openshell.ai/private-image-volume-targets": json.dumps(list(image["Config"].get("Volumes") or ())),
        }
        config = {
            "Image": image["Id"],
            "User": f"{SANDBOX_UID}:{SANDBOX_UID}",
            "WorkingDir": "/",
            "Entrypoint": [self.program],
            "Cmd": ["--bootstrap", f"{_CHANNEL}/sandbox/bootstrap.json"],
            "Env": [] if self._is_podman else ["OPENSHELL_LOG_LEVEL=info", "OPENSHELL_TELEMETRY_ENABLED=false"],
            "Labels": {**self._labels(record, "sandbox"), **labels},
            # Even the network `none` is most of the cost of a start.
            "NetworkDisabled": True,
            "HostConfig": {
                **host_config,
                "Mounts": [*host_config["Mounts"], *own],
                "NetworkMode": "none",
                "CapDrop": ["ALL"],
                "SecurityOpt": ["no-new-privileges:true", NO_SECCOMP],
                "Tmpfs": {"/run/openshell-supervisor-ca/material": "rw,noexec,nosuid,nodev,size=1m"},
            },
        }
        self._client.create_container_from_config(config, f"openshell-{record.workspace}--{record.name}-{record.id}")
        if not self._is_podman:
            self.directory(record).mkdir(0o700, parents=True)
            (self.directory(record) / "main-process.json").write_text(self._main_process(record))
            (self.directory(record) / "boundary-bootstrap.json").write_text(json.dumps({"child_env": record.variables}))

    def _main_process(self, record):
        return json.dumps({"version": 1, "command": record.command, "tty": record.tty})

    def start_workload(self, record, workload):
        """Upload what a start needs, and start the workload, which then waits for its supervisor."""
        if not (self._is_podman or (self.directory(record) / "boundary-bootstrap.json").exists()):
            raise Refusal("read Docker sandbox bootstrap for authentication rotation: No such file", WRONG_STATE)
        root = self.workspace_root(record)
        words = [*(f"{key}={value}" for key, value in record.variables.items()), *(record.command or ["sleep", "inf"])]
        launch = f"cd {root} && exec env HOME={root} {shlex.join(words)}".encode()
        channel = [
            ("sandbox", tarfile.DIRTYPE, 0o711, b""),
            ("sandbox/bootstrap.json", tarfile.REGTYPE, 0o600, launch),
            ("sandbox/server.key", tarfile.REGTYPE, 0o600, CHANNEL_KEY),
            ("sandbox/session", tarfile.FIFOTYPE, 0o666, b""),
        ]
        if self._is_podman:
            self._client.put_archive(workload, _CHANNEL, _archive(channel))
        else:
            entries = [(f"{_CHANNEL[1:]}/{name}", *rest) for name, *rest in channel]
            entries.append((self.program[1:], tarfile.REGTYPE, 0o555, _PROGRAM.read_bytes()))
            entries += [("sandbox", tarfile.DIRTYPE, 0o700, b"")] * (root == "/sandbox")
            self._client.put_archive(workload, "/", _archive(entries))
        self._client.start(workload)

    def start_supervisor(self, record):
        """Start the supervisor. Docker's driver makes a new one each time, and Podman's keeps it."""
        self.stop_supervisor(record)
        if not (self._is_podman and (supervisor := self.container(record, "supervisor"))):
            variables = {
                "OPENSHELL_ENDPOINT": f"http://127.0.0.1:{self._gateway.port}",
                "OPENSHELL_MAIN_PROCESS_SPEC": self._main_process(record),
            }
            if self._is_podman and record.variables:
                variables["OPENSHELL_USER_ENVIRONMENT"] = json.dumps(record.variables)
            mount = {"Type": "volume", "Source": self._volume_names(record)[0], "Target": _CHANNEL, "ReadOnly": True}
            config = {
                "Image": record.image,
                "User": "65534:65534",
                "Entrypoint": ["sh", "-c", _SUPERVISOR],
                "Env": [f"{key}={value}" for key, value in variables.items()],
                "Labels": self._labels(record, "supervisor"),
                "NetworkDisabled": True,
                "HostConfig": {"Mounts": [mount], "NetworkMode": "none", "SecurityOpt": [NO_SECCOMP]},
            }
            supervisor = self._client.create_container_from_config(config, f"openshell-supervisor-{record.id}")
        self._client.start(supervisor["Id"])

    def stop_supervisor(self, record):
        if supervisor := self.container(record, "supervisor"):
            if self._is_podman:
                self._client.stop(supervisor["Id"], timeout=0)
            else:
                self._client.remove_container(supervisor["Id"], force=True, v=True)

    def stop(self, record):
        if workload := self.container(record):
            if workload["State"] == "paused":
                self._client.unpause(workload["Id"])
            self._client.stop(workload["Id"], timeout=10)
        self.stop_supervisor(record)

    def delete(self, record):
        for container in self._client.containers(all=True, filters={"label": f"openshell.ai/sandbox-id={record.id}"}):
            with contextlib.suppress(docker.errors.NotFound):
                self._client.remove_container(container["Id"], force=True, v=True)
        for volume in self._volume_names(record):
            with contextlib.suppress(docker.errors.NotFound):
                self._client.remove_volume(volume)
        shutil.rmtree(self.directory(record), ignore_errors=True)


def _archive(entries):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for name, kind, mode, content in entries:
            entry = tarfile.TarInfo(name)
            entry.type, entry.mode, entry.size, entry.uid, entry.gid = kind, mode, len(content), *[SANDBOX_UID] * 2
            tar.addfile(entry, io.BytesIO(content))
    return packed.getvalue()
