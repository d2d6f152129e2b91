"""Run the `server` in a short-lived container, for a user who may use Docker and cannot read its directories.

The container has no image. It runs this host's own Python, and connects back through a socket. It ends when that
socket closes, as it does if this process is killed, and the engine then removes it.
"""

from __future__ import annotations

import os
import secrets
import select
import shutil
import socket
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, cast

from ...core import paths
from ...core.errors import Code, Failure, host_io
from ...core.retry import wait_until
from ...host.watchdog import watchdog
from ..client import HELPER_LABEL, Engine
from ..connection import translated
from . import server

if TYPE_CHECKING:
    from importlib.abc import InspectLoader

_SOCKET = "/lifeboat/socket"
_SYSTEM_PATHS = ("/usr", "/lib", "/lib64", "/etc/ld.so.cache")
# An overlay marks a replaced directory with an attribute that only SYS_ADMIN may read.
_TO_READ, _TO_WRITE = ["DAC_READ_SEARCH", "SYS_ADMIN"], ["DAC_OVERRIDE", "FOWNER"]
# A helper that is older than this and has never started belongs to no living run.
_SECONDS_TO_START = 600
_SECONDS_TO_APPEAR = 2


def bind(source: str, target: str, *, writable: bool = False) -> dict[str, Any]:
    """Return a mount of a host path. Unlike one in `Binds`, it never creates a missing source."""
    return {"Type": "bind", "Source": source, "Target": target, "ReadOnly": not writable}


def volume(name: str, target: str, *, writable: bool) -> dict[str, Any]:
    """Return a mount of a volume."""
    options = {"NoCopy": True}
    return {"Type": "volume", "Source": name, "Target": target, "ReadOnly": not writable, "VolumeOptions": options}


@contextmanager
def running(engine: Engine, container_id: str, mounts: Sequence[dict[str, Any]]) -> Iterator[socket.socket]:
    """Start a helper with these mounts, and yield the connection to it. It is gone when the block has ended."""
    name = f"lifeboat-helper-{container_id[:12]}-{secrets.token_hex(6)}"
    remove_abandoned(engine)
    try:
        with _start(engine, name, container_id, mounts) as channel:
            yield channel
    finally:
        # If the engine is down, it removes the helper at its next start.
        with suppress(Failure):
            _remove(engine, name)


def _start(engine: Engine, name: str, container_id: str, mounts: Sequence[dict[str, Any]]) -> socket.socket:
    # The engine sees this directory even if it or this process has a private /tmp.
    with host_io("listen for the helper"), socket.socket(socket.AF_UNIX) as listener:
        directory = tempfile.mkdtemp(prefix="lifeboat-", dir="/dev/shm")

        def clean_up_after_kill() -> None:
            shutil.rmtree(directory)
            other = engine.on_another_connection()
            # The engine continues a creation whose caller is gone.
            wait_until(lambda: other.named(name) is not None, _SECONDS_TO_APPEAR)
            _remove(other, name)

        try:
            with watchdog(clean_up_after_kill):
                listener.bind(address := f"{directory}/socket")
                # Only this user can enter its directory, and the helper may not override permissions.
                os.chmod(address, 0o666)
                listener.listen()
                body = _settings(container_id, [bind(address, _SOCKET), *mounts])
                with translated("start a helper container"):
                    engine.connection.request("POST", "/containers/create", params={"name": name}, json=body)
                    engine.connection.request("POST", f"/containers/{name}/start")
                return _accept(engine, listener, name)
        finally:
            shutil.rmtree(directory)


def _settings(container_id: str, mounts: list[dict[str, Any]]) -> dict[str, Any]:
    python = os.path.realpath(sys.executable)
    programs = paths.topmost([*filter(os.path.exists, _SYSTEM_PATHS), os.path.realpath(sys.base_prefix), python])
    is_writable = not all(mount["ReadOnly"] for mount in mounts)
    # Under Ansible the server has no file, so its source comes from whatever has imported it.
    source = cast("InspectLoader", server.__loader__).get_source(server.__name__)
    return {
        "Entrypoint": [python, "-I", "-S", "-B", "-c", source, _SOCKET],
        "Labels": {HELPER_LABEL: container_id},
        "NetworkDisabled": True,
        "HostConfig": {
            "AutoRemove": True,
            "Mounts": [*(bind(path, path) for path in programs), *mounts],
            "NetworkMode": "none",
            "IpcMode": "none",
            "ReadonlyRootfs": True,
            "CapDrop": ["ALL"],
            "CapAdd": _TO_READ + _TO_WRITE if is_writable else _TO_READ,
            # With a label of its own, SELinux would keep it from another container's files.
            "SecurityOpt": ["no-new-privileges", "label=disable"],
            # On an engine that remaps users, it must see the owners that are on the disk.
            "UsernsMode": "host",
            "Runtime": "runc",
            "Init": False,
            "LogConfig": {"Type": "none"},
        },
    }


def _accept(engine: Engine, listener: socket.socket, name: str) -> socket.socket:
    deadline = time.monotonic() + engine.connection.stall_timeout
    while not select.select([listener], [], [], 0.2)[0]:
        helper = engine.named(name)
        if helper is None or helper.status != "running" or time.monotonic() > deadline:
            raise Failure(Code.ENGINE_REFUSED, "the helper container could not run this host's Python")
    channel = listener.accept()[0]
    channel.settimeout(engine.connection.stall_timeout)
    return channel


def _remove(engine: Engine, name: str) -> None:
    """Wait until a helper is gone. One that has run is removed by the engine, once it has seen its socket close."""
    helper = engine.named(name)
    if helper is None or (helper.has_run and wait_until(lambda: not engine.inspect(helper.id), _SECONDS_TO_APPEAR)):
        return
    with suppress(Failure), translated("remove the helper container"):
        engine.connection.request("DELETE", f"/containers/{name}?force=1")
    wait_until(lambda: not engine.inspect(helper.id), engine.connection.stall_timeout)


def remove_abandoned(engine: Engine) -> None:
    """Remove the helpers that were created and never started, as when a whole service was killed between the two."""
    with translated("list helper containers"):
        unstarted = engine.connection.api.containers(all=True, filters={"label": HELPER_LABEL, "status": "created"})
    for summary in unstarted:
        if engine.now() - summary["Created"] > _SECONDS_TO_START:
            # Without force: after a step of the clock, it can be one that another run has just started.
            with suppress(Failure), translated("remove the helper container"):
                engine.connection.request("DELETE", f"/containers/{summary['Id']}")
