"""Inspect this host's processes through /proc, and end them."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..core.errors import host_io
from ..core.parsing import typed
from ..core.retry import wait_until

_GRACE_SECONDS = 2.0
_INITS = ("docker-init", "tini", "dumb-init", "catatonit", "podman-init")


def boot_id() -> str:
    with host_io("read the boot ID"):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def is_pid(value: Any) -> bool:
    return typed.is_int(value) and 0 < value < 1 << 31


def all_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def own_pids() -> Iterator[int]:
    """Yield the IDs of this user's processes."""
    for pid in all_pids():
        with suppress(OSError):
            if os.stat(f"/proc/{pid}").st_uid == os.geteuid():
                yield pid


def _read(pid: int, name: str) -> str:
    try:
        return os.fsdecode(Path(f"/proc/{pid}/{name}").read_bytes())
    except OSError:
        return ""


def arguments(pid: int) -> list[str]:
    """Return a process's command line. It may hold a token: match against it, and never show it."""
    return _read(pid, "cmdline").split("\0")[:-1]


def variables(pid: int) -> dict[str, str]:
    """Return the environment that a process began with. It may hold secrets."""
    pairs = (entry.partition("=") for entry in _read(pid, "environ").split("\0")[:-1])
    return {name: value for name, _separator, value in pairs}


def working_directory(pid: int) -> Path:
    """Return a process's working directory, or / if it cannot be read."""
    with suppress(OSError):
        return Path(os.readlink(f"/proc/{pid}/cwd"))
    return Path("/")


def program_name(pid: int) -> str:
    return _read(pid, "comm").strip()


def is_in_container(pid: int, container_id: str) -> bool:
    return container_id in _read(pid, "cgroup")


def service_of(pid: int) -> str | None:
    """Return the systemd service that a process belongs to."""
    groups = dict(line.split(":", 2)[1:] for line in _read(pid, "cgroup").splitlines())
    # A systemd that does not use the unified hierarchy leaves every process at its root.
    own = groups.get("", "").rstrip("/") or groups.get("name=systemd", "")
    return own.rpartition("/")[2] if own.endswith(".service") else None


def status(pid: int) -> dict[str, str]:
    """Return the fields of /proc/PID/status, or none if the process is gone."""
    pairs = (line.partition(":") for line in _read(pid, "status").splitlines())
    return {name: value.strip() for name, _separator, value in pairs}


def would_handle(pid: int, number: int) -> bool:
    """Tell whether a process would act on a signal now, by a handler or by waiting for it."""
    found = status(pid)
    masks = int(found.get("SigCgt", "0"), 16) | int(found.get("SigBlk", "0"), 16)
    # While a process waits for a signal, the kernel shows it as not blocked.
    is_waiting_for_one = "sigtimedwait" in _read(pid, "wchan") or program_name(pid) in _INITS
    is_caught_or_blocked = bool((masks >> (number - 1)) & 1)
    is_stopped = found.get("State", "T").startswith("T")
    return not is_stopped and (is_caught_or_blocked or is_waiting_for_one)


def with_descendants(pid: int) -> list[int]:
    """Return a process and all its descendants, parents first."""
    parents = {each: status(each).get("PPid") for each in all_pids()}
    family = [pid]
    for member in family:
        family += [child for child, parent in parents.items() if parent == str(member)]
    return family


def start_ticks(pid: int) -> str | None:
    """Return a process's start time, which tells it from a later one with its ID. None if it is dead or a zombie."""
    fields = _read(pid, "stat").rpartition(")")[2].split()
    return fields[19] if fields and fields[0] != "Z" else None


def start_time(pid: int) -> float | None:
    """Return when a process started, as a Unix time, or None if it cannot be seen."""
    if (ticks := start_ticks(pid)) is None:
        return None
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + int(ticks) / os.sysconf("SC_CLK_TCK")


def open_files(pid: int) -> set[str]:
    """Return the targets of a process's file descriptors, as far as this user can see them."""
    found = set()
    with suppress(OSError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                found.add(os.readlink(link))
    return found


def end(pid: int) -> None:
    """End a process with SIGTERM and then SIGKILL, unless its ID has been reused meanwhile."""
    started = start_ticks(pid)
    for number in (signal.SIGTERM, signal.SIGKILL):
        if started and start_ticks(pid) == started:
            with suppress(ProcessLookupError):
                os.kill(pid, number)
            wait_until(lambda: start_ticks(pid) != started, _GRACE_SECONDS)
