"""Make the calls that the collection needs from the engine. Every change names a container by its full ID."""

from __future__ import annotations

import json
import os
import re
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from ..core.errors import Code, Failure, Transient
from ..core.io.metered import Meter
from ..core.retry import Policy, attempts, retry, wait_until
from ..host import processes
from .connection import NO_SUCH_FILE, NOT_A_DIRECTORY, Connection, translated
from .container import PAUSED, STOPPED, Container, unix_time
from .exec_stream import both_streams, read_output
from .view.client import OpenViews

# Diffing, sizing and removing send nothing until they are done, and take longer the more files there are.
SILENT_WORK_SECONDS = 3600.0
# From this API version on, a container can be created on several networks, each with a MAC address of its own.
PER_NETWORK_SETTINGS = (1, 44)
# The `Failure.reason` for a command that timed out while the engine still answered.
TIMED_OUT = "command-timed-out"
# How long the engines wait for a container to exit before they kill it.
DEFAULT_STOP_SECONDS = 10
# Marks the containers that `view.helper` starts.
HELPER_LABEL = "lifeboat.helper"
_WHILE_FILES_VANISH = Policy(0.01, 0.1, retries=100, seconds=120, kinds=frozenset({Transient.VANISHED}))


class Output(NamedTuple):
    """The exit status and output of a finished command."""

    status: int
    stdout: str
    stderr: str


def _handles_stop_signal(container: Container) -> bool:
    """Tell whether a container would act on its stop signal. Its first process ignores what it does not handle."""
    pid = container.raw["State"].get("Pid") or 0
    name = str(container.config.get("StopSignal") or "TERM").upper()
    number = int(name) if name.isdigit() else getattr(signal, f"SIG{name.removeprefix('SIG')}", None)
    if not number or not processes.is_in_container(pid, container.id):
        # Assume that it does: an engine in a virtual machine has processes that this host cannot see.
        return True
    return processes.would_handle(pid, number)


class Engine:
    """A client for Docker's API. `PodmanEngine` overrides what differs, and `connect_engine` chooses between them."""

    product = "Docker"
    can_change_restart_policy = True
    can_create_from_backup = True
    runs_nvidia_toolkit = True
    # Whether an inspect reply says that a user stopped the container.
    reports_stop_by_user = False
    # Whether a clone gets the chosen MAC addresses without being told them.
    clones_mac_addresses = False

    def __init__(self, connection: Connection, info: dict[str, Any]) -> None:
        self.connection = connection
        self.info = info
        # One engine has many socket paths, and old engines on a host share an ID. Its data directory is unique.
        self.root = str(info["DockerRootDir"])
        self.version = str(info["ServerVersion"])
        # Called with the number of bytes that are copied out of a container, or into one.
        self.meter: Meter | None = None
        # When this call last had a container created, renamed, started, stopped or removed, on the monotonic clock.
        self.changed_at: float | None = None
        # The containers whose bind mounts the engine has been seen to make in this call.
        self.mountable_containers: set[str] = set()
        self.views = OpenViews()

    @property
    def api_version(self) -> tuple[int, ...]:
        return tuple(int(part) for part in self.connection.api.api_version.split("."))

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall("[0-9]+", self.version)[:3]))

    @property
    def knows_age_of_volumes(self) -> bool:
        """Return whether a volume's `CreatedAt` is true. Before Docker 23, it is the ctime of its top directory."""
        return self.release >= (23,)

    @property
    def serves_gpus_by_cdi(self) -> bool:
        return self.release >= (29, 2) and bool(self.info.get("CDISpecDirs"))

    def now(self) -> float:
        """Return the time by the engine's clock, which in a virtual machine can lag, or 0 if it does not say."""
        with translated("read the engine's clock"):
            return unix_time(str(self.connection.request("GET", "/info").json().get("SystemTime")))

    def on_another_connection(self) -> Engine:
        """Return a client for the same engine with a connection of its own, for another thread."""
        used = self.connection
        return type(self)(Connection(used.endpoint, used.stall_timeout, self.connection.api.api_version), self.info)

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Record in `changed_at` that the block changed a container, even if it fails."""
        try:
            yield
        finally:
            self.changed_at = time.monotonic()

    def inspect(self, container_id: str, seconds: float | None = None) -> Container | None:
        """Return a container, or None if it does not exist."""
        with self.connection.unless_missing(f"inspect container {container_id}"):
            return Container(self.connection.request("GET", f"/containers/{container_id}/json", seconds=seconds).json())
        return None

    def get(self, container_id: str) -> Container:
        """Return a container, and raise if it no longer exists."""
        container = self.inspect(container_id)
        if container is None:
            raise Failure(Code.CONTAINER_IDENTITY_CHANGED, f"container {container_id} no longer exists")
        return container

    def named(self, name: str) -> Container | None:
        """Return the container with exactly this name, or None."""
        # The engine also answers to a prefix of an ID, so `db` can find an unrelated container.
        container = self.inspect(name)
        return container if container and container.name == name else None

    def config_in_version(self, container_id: str, api_version: str) -> dict[str, Any]:
        """Return a container's `Config` as another version of the API shows it."""
        with translated(f"inspect container {container_id} as of API {api_version}"):
            url = f"{self.connection.api.base_url}/v{api_version}/containers/{container_id}/json"
            reply = self.connection.api.get(url, timeout=self.connection.stall_timeout)
            reply.raise_for_status()
            return dict(reply.json()["Config"])

    def summaries(self, **filters: list[str]) -> list[dict[str, Any]]:
        """List the containers that match the filters, newest first, stopped ones too. Our helpers do not count."""
        with translated("list containers"):
            listed = self.connection.api.containers(all=True, filters=dict(filters))
        return [summary for summary in listed if HELPER_LABEL not in (summary.get("Labels") or ())]

    def containers(self, **filters: list[str]) -> list[Container]:
        """Inspect each container that matches the filters. One that is removed meanwhile is skipped."""
        found = (self.inspect(summary["Id"]) for summary in self.summaries(**filters))
        return [container for container in found if container]

    def image(self, reference: str) -> dict[str, Any] | None:
        """Return an image's inspect reply, or None if the engine does not have it."""
        with self.connection.unless_missing(f"inspect image {reference}"):
            return dict(self.connection.api.inspect_image(reference))  # type: ignore[no-untyped-call]
        return None

    def network(self, name: str) -> dict[str, Any] | None:
        """Return a network's inspect reply, or None if it does not exist."""
        with self.connection.unless_missing(f"inspect network {name}"):
            return dict(self.connection.api.inspect_network(name))
        return None

    def has_network(self, name: str) -> bool:
        return self.network(name) is not None

    def client_command(self, *arguments: str) -> list[str]:
        """Return the command line with which a person runs `docker ARGUMENTS` against this engine."""
        return ["docker", "--host", self.connection.endpoint, *arguments]

    def containers_requiring(self, container_id: str) -> set[str]:
        """Return the names of the containers that keep this one from being removed, as Podman's `--requires` does."""
        return set()

    def gpus_of_any_vendor(self, container_id: str) -> list[str]:
        """Return the GPUs that the engine looks up at each start in the CDI files of whichever vendor it finds."""
        return []

    def cdi_devices(self, container_id: str) -> list[str]:
        """Return the CDI devices of a container that its inspect reply does not show."""
        return []

    def uncopyable_settings(self, container_id: str) -> list[str]:
        """Return the names of the container's settings that a replacement cannot be given."""
        return []

    def volume_options(self, name: str) -> dict[str, str]:
        with translated(f"inspect volume {name}"):
            return self.connection.api.inspect_volume(name).get("Options") or {}

    def volume(self, name: str) -> dict[str, Any] | None:
        """Return a volume's inspect reply, or None if it does not exist."""
        with self.connection.unless_missing(f"inspect volume {name}"):
            return dict(self.connection.api.inspect_volume(name))
        return None

    def create_volume(self, name: str, labels: dict[str, str]) -> None:
        """Create a local volume, unless it exists."""
        if self.volume(name) is None:
            with translated(f"create volume {name}"):
                self.connection.api.create_volume(name, labels=labels)

    def remove_volume(self, name: str) -> None:
        with self.connection.unless_missing(f"remove volume {name}"):
            self.connection.api.remove_volume(name)

    def volume_users(self, name: str) -> dict[str, str]:
        """Return the ID and status of each container that mounts a volume."""
        return {summary["Id"]: summary["State"] for summary in self.summaries(volume=[name])}

    def after_a_walk(self, path: str, doing: str) -> bytes:
        """Fetch a reply for which the engine walks a container's files. Retry if one vanishes during the walk."""

        def fetch() -> bytes:
            try:
                with translated(doing):
                    return self.connection.request("GET", path, seconds=SILENT_WORK_SECONDS).content
            except Failure as failure:
                if failure.code is Code.ENGINE_REFUSED and failure.reason in (NO_SUCH_FILE, NOT_A_DIRECTORY):
                    failure.transient = Transient.VANISHED
                raise

        return retry(fetch, _WHILE_FILES_VANISH)

    def layer_bytes(self, container_id: str) -> int:
        """Return the size of a container's writable layer."""
        with translated(doing := f"measure container {container_id}"):
            reply = self.after_a_walk(f"/containers/{container_id}/json?size=1", doing)
            return int(json.loads(reply).get("SizeRw") or 0)

    def log(self, container: Container, last_lines: int) -> bytes:
        """Return the last lines of a container's stdout and stderr."""
        with translated(f"read the log of container {container.id}"):
            path = f"/containers/{container.id}/logs?stdout=1&stderr=1&tail={last_lines}"
            content = self.connection.request("GET", path).content
        return content if container.config.get("Tty") else both_streams(content)

    def create(self, name: str, body: dict[str, Any], *, platform: str | None = None) -> str:
        """Create a container, and return its ID."""
        with self.changing(), translated(f"create container {name}"):
            # Filling a new volume from the image happens inside this call.
            reply = self.connection.request(
                "POST",
                "/containers/create",
                params={"name": name, "platform": platform},
                json=body,
                seconds=SILENT_WORK_SECONDS,
            )
            return str(reply.json()["Id"])

    def connect(self, container_id: str, network: str, endpoint: dict[str, Any]) -> None:
        with translated(f"connect container {container_id} to network {network}"):
            body = {"Container": container_id, "EndpointConfig": endpoint}
            self.connection.request("POST", f"/networks/{network}/connect", json=body)

    def disconnect(self, container_id: str, network: str) -> None:
        with translated(f"disconnect container {container_id} from network {network}"):
            self.connection.api.disconnect_container_from_network(container_id, network)

    def rename(self, container_id: str, name: str) -> None:
        """Rename a container, unless it has that name already."""
        if self.get(container_id).name != name:
            with self.changing(), translated(f"rename container {container_id} to {name}"):
                self.connection.api.rename(container_id, name)

    def set_restart_policy(self, container_id: str, policy: dict[str, Any]) -> None:
        """Set a container's restart policy, unless it has that one already."""
        if self.get(container_id).restart_policy != policy:
            with translated(f"set the restart policy of container {container_id}"):
                self.connection.request("POST", f"/containers/{container_id}/update", json={"RestartPolicy": policy})

    def start(self, container_id: str) -> None:
        """Start or unpause a container. One that is running is left alone."""
        run_state = self.get(container_id).run_state
        with self.changing(), translated(f"start container {container_id}"):
            if run_state == PAUSED:
                self.connection.api.unpause(container_id)
            elif run_state == STOPPED:
                self.connection.api.start(container_id)

    def pause(self, container_id: str) -> None:
        with self.changing(), translated(f"pause container {container_id}"):
            self.connection.api.pause(container_id)

    def unpause(self, container_id: str) -> None:
        """Let a paused container continue. One in any other state, or that is gone, is left alone."""
        container = self.inspect(container_id)
        if container and container.run_state == PAUSED:
            with translated(f"unpause container {container_id}"):
                self.connection.api.unpause(container_id)

    def stop(self, container_id: str, timeout: float = 0) -> None:
        """Stop a container. One that handles the signal has `timeout` seconds to exit, unless it sets its own limit."""
        if (container := self.get(container_id)).run_state != STOPPED:
            self._stop_or_restart(container, "stop", timeout)

    def kill(self, container_id: str) -> None:
        """Stop a container at once."""
        if (container := self.inspect(container_id)) and container.run_state != STOPPED:
            with self.changing(), translated(f"kill container {container_id}"):
                self.connection.request("POST", f"/containers/{container_id}/stop", params={"t": 0})

    def restart(self, container_id: str, timeout: float) -> None:
        """Restart a container. `timeout` is as for `stop`."""
        self._stop_or_restart(self.get(container_id), "restart", timeout)

    def _stop_or_restart(self, container: Container, verb: str, timeout: float) -> None:
        with self.changing(), translated(f"{verb} container {container.id}"):
            if container.run_state == PAUSED:
                # A frozen process cannot shut down cleanly.
                self.connection.api.unpause(container.id)
            grace = container.config.get("StopTimeout") or DEFAULT_STOP_SECONDS
            params = {}
            may_extend = timeout > DEFAULT_STOP_SECONDS and not self._has_own_stop_timeout(container)
            if may_extend and _handles_stop_signal(container):
                grace = params["t"] = int(timeout)
            elif self.release >= (29, 7) and not self._has_own_stop_timeout(container):
                # The daemon has a default of its own, which it does not show.
                grace = -1
            seconds = grace + self.connection.stall_timeout if grace > 0 else SILENT_WORK_SECONDS
            self.connection.request("POST", f"/containers/{container.id}/{verb}", params=params, seconds=seconds)

    def _has_own_stop_timeout(self, container: Container) -> bool:
        return container.config.get("StopTimeout") is not None

    def remove(self, container_id: str, *, anonymous_volumes: bool = False) -> None:
        """Remove a container, never by force. Return once it is gone, also if an earlier run began the removal."""

        def is_being_removed() -> bool:
            container = self.inspect(container_id)
            return container is not None and container.status == "removing"

        self.views.close(container_id)
        wait_until(lambda: not is_being_removed(), SILENT_WORK_SECONDS)
        with self.connection.unless_missing(f"remove container {container_id}"):
            path = f"/containers/{container_id}?v={int(anonymous_volumes)}"
            self.connection.request("DELETE", path, seconds=SILENT_WORK_SECONDS)
        if not wait_until(lambda: self.inspect(container_id) is None, self.connection.stall_timeout):
            raise Failure(Code.ENGINE_REFUSED, f"container {container_id} is still there after its removal")
        self.changed_at = time.monotonic()

    def run(
        self, container_id: str, argv: list[str], *, seconds: float, user: str = "", env: list[str] | None = None
    ) -> Output:
        """Run a command in a container, and wait for it. One that takes longer than `seconds` is killed."""
        doing = f"run a command in container {container_id}"
        began = time.monotonic()
        with translated(doing):
            exec_id = self.connection.api.exec_create(container_id, argv, user=user, environment=env)["Id"]
        try:
            return self._run_exec(exec_id, doing, seconds)
        except Failure as failure:
            if time.monotonic() - began >= seconds and (pid := self._running_pid(exec_id)) is not None:
                self._kill_command(container_id, pid)
                failure.reason = TIMED_OUT
            raise

    def _run_exec(self, exec_id: str, doing: str, seconds: float) -> Output:
        with translated(doing):
            reply = self.connection.request("POST", f"/exec/{exec_id}/start", json={}, stream=True, seconds=seconds)
        with self.connection.body(reply, doing, 1 << 16) as body:
            stdout, stderr = read_output(body, doing, seconds)
        with translated(doing):
            for _attempt in attempts(seconds=seconds):
                if not (ended := self.connection.api.exec_inspect(exec_id))["Running"]:
                    return Output(ended["ExitCode"], stdout, stderr)
        raise Failure(Code.ENGINE_UNREACHABLE, f"cannot {doing}: it did not end in {seconds:g} s")

    def _running_pid(self, exec_id: str) -> int | None:
        with suppress(Failure), translated("look at a command"):
            found = self.connection.api.exec_inspect(exec_id)
            return int(found.get("Pid") or 0) if found["Running"] else None
        return None

    def _kill_command(self, container_id: str, pid: int) -> None:
        """Kill a command and its children. The engine has no call for that, and only root may signal any process."""
        pids = processes.with_descendants(pid) if processes.is_in_container(pid, container_id) else []
        # The IDs, inside the container, of those that this user may not signal.
        not_permitted = []
        for target in pids:
            try:
                os.kill(target, signal.SIGKILL)
            except PermissionError:
                not_permitted += processes.status(target).get("NSpid", "").split()[-1:]
            except ProcessLookupError:
                continue
        if not_permitted:
            with suppress(Failure), translated("end a command"):
                argv = ["sh", "-c", 'kill -KILL "$@"', "sh", *not_permitted]
                self.connection.api.exec_start(self.connection.api.exec_create(container_id, argv)["Id"], detach=True)
