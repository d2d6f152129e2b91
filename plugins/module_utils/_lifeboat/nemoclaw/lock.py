"""Take NemoClaw's per-sandbox lock by NemoClaw's protocol: a record of the holder, hard-linked into place."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shlex
import socket
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from ..core.errors import Code, Failure, host_io
from ..core.io.durable import synced_file
from ..core.retry import Policy, retry
from ..host import processes
from .registry import RegistryEntry
from .shields import Shields, read_record

_WHILE_BUSY = Policy(0.1, 0.1, codes=frozenset({Code.SANDBOX_BUSY}))
# Our tokens begin with this, to tell our leftovers from NemoClaw's.
_OUR_MARK = "11feb0a7"
_BOOT_IN_IDENTITY = re.compile(r"linux:([0-9a-f-]{36}):[0-9]+")


def _host_identity() -> dict[str, str]:
    host = socket.gethostname()
    for file in ("/var/lib/dbus/machine-id", "/etc/machine-id"):
        with suppress(OSError):
            host = Path(file).read_text().strip() or host
    return {"hostIdentity": f"linux:{host}", "pidNamespaceIdentity": os.readlink("/proc/self/ns/pid")}


def _process_identity(pid: int) -> str | None:
    return (ticks := processes.start_ticks(pid)) and f"linux:{processes.boot_id()}:{ticks}"


def _is_from_earlier_boot(holder: dict[str, Any]) -> bool:
    boot = _BOOT_IN_IDENTITY.fullmatch(str(holder.get("processIdentity")))
    if boot is None or boot[1] == processes.boot_id():
        return False
    return holder.get("hostIdentity") == _host_identity()["hostIdentity"]


def _is_dead(holder: dict[str, Any]) -> bool:
    """Return whether a lock's holder has exited.

    One on another host, or in another PID namespace of this boot, counts as alive.
    """
    if _is_from_earlier_boot(holder):
        return True
    if any(holder.get(key) != value for key, value in _host_identity().items()):
        return False
    identity = _process_identity(holder["pid"])
    return identity is None or holder.get("processIdentity") not in (None, identity)


def _is_left_by_us(holder: dict[str, Any]) -> bool:
    return str(holder.get("token")).startswith(_OUR_MARK) and isinstance(holder.get("pid"), int) and _is_dead(holder)


class MutationLock:
    """NemoClaw's lock on one sandbox, with the gate files beside it that also block a change."""

    def __init__(self, entry: RegistryEntry) -> None:
        self._entry = entry
        self._shields = Shields(entry)
        digest = hashlib.sha256(entry.name.encode()).hexdigest()
        self._path = entry.state_directory / "mcp-lifecycle-locks" / f"{digest}.lock"
        self._token = _OUR_MARK + str(uuid.uuid4())[len(_OUR_MARK) :]

    def _gate(self, name: str) -> Path:
        return Path(f"{self._path}.{name}")

    @property
    def is_ours(self) -> bool:
        return (read_record(self._path) or {}).get("token") == self._token

    def check_gates(self) -> None:
        """Raise if the lock could not be taken now. Nothing is written."""
        with host_io("read NemoClaw's lock"):
            if os.path.lexists(self._gate("containment")):
                raise self._contained("NemoClaw has contained it, after a process died in the middle of a change")
            for path in (self._gate("deadline"), self._gate("reaper"), self._path):
                self._check_holder(path)
            self._check_no_state_mutation()
            self._shields.check_not_overdue()

    def _check_holder(self, path: Path) -> None:
        """Raise unless the lock or gate at `path` is free, ours, or safe to reclaim."""
        holder = read_record(path)
        if holder is None or holder.get("token") == self._token:
            return
        if holder.get("sandboxName") != self._entry.name or not processes.is_pid(holder.get("pid")):
            raise self._contained(f"{path} is damaged")
        if not _is_dead(holder):
            raise self._busy(f"process {holder['pid']}")
        # Only releases with Shields need a person to clear a dead process's gate or lock.
        if self._shields.are_retired or (path == self._gate("reaper") and _is_left_by_us(holder)):
            return
        if path != self._path or holder.get("shieldsTakeoverToken") or self._shields.timer:
            raise self._contained("a process died while it held NemoClaw's lock, and NemoClaw will not reclaim it")

    def _busy(self, holder: str) -> Failure:
        hint = f"Wait for it to end. The lock is {self._path}."
        return Failure(Code.SANDBOX_BUSY, f"{holder} holds NemoClaw's lock on {self._entry.name}", hint=hint)

    def _contained(self, why: str) -> Failure:
        # NemoClaw requires this order: the containment file is removed last.
        files = (self._path, *map(self._gate, ("reaper", "deadline", "containment")))
        commands = [shlex.join(["rm", "--", str(file)]) for file in files if os.path.lexists(file)]
        return Failure(Code.NEMOCLAW_CONTAINED, f"nothing may change {self._entry.name}: {why}", commands=commands)

    def _check_no_state_mutation(self) -> None:
        """Raise if NemoClaw froze the sandbox for a change and did not finish it. Only NemoClaw can finish one."""
        for prepared in self._entry.state_directory.glob("runtime-provider-lifecycle/*/prepared.json"):
            record = read_record(prepared) or {}
            is_finished = prepared.with_name("provider-release-finalized.json").exists()
            is_mutation = record.get("action") == "state-mutation" and record.get("sandboxName") == self._entry.name
            if is_mutation and not is_finished:
                message = f"NemoClaw has not finished a change to {self._entry.name}, which is in {prepared.parent}"
                hint = "Rerun the `nemoclaw` command that was interrupted; `nemoclaw NAME shields status` shows more."
                if self._shields.are_retired:
                    hint = "Run `nemoclaw NAME recover`, which says what to move out of the way after a reboot."
                raise Failure(Code.NEMOCLAW_CONTAINED, message, hint=hint, reason="unfinished-state-mutation")

    @contextmanager
    def held(self, seconds: float) -> Iterator[None]:
        """Hold the lock for the block, waiting up to `seconds` for it."""
        with host_io("take NemoClaw's lock"):
            retry(self._take, _WHILE_BUSY, seconds=seconds)
        try:
            yield
        finally:
            # If this fails, the lock is reclaimed once this process has exited.
            with suppress(OSError, Failure):
                self._remove(self._path, self._token)

    def remove_own_leftovers(self) -> None:
        """Remove the files of a killed run of ours, and a lock from an earlier boot, which can block NemoClaw forever.

        The caller holds the sandbox's own lock, so no other run of ours is using these files.
        """
        with host_io("clear NemoClaw's lock"):
            for file in self._path.parent.glob(f"{self._path.name}*.*-*-{_OUR_MARK}-*"):
                file.unlink()
            reaper = read_record(self._gate("reaper")) or {}
            is_dead = processes.is_pid(reaper.get("pid")) and _is_dead(reaper)
            if _is_left_by_us(reaper) or (is_dead and self._shields.are_retired):
                self._remove(self._gate("reaper"), reaper.get("token"))
            holder = read_record(self._path) or {}
            if _is_left_by_us(holder) or _is_from_earlier_boot(holder):
                self.check_gates()
                self._reap()

    def _take(self) -> None:
        self.check_gates()
        self.remove_own_leftovers()
        if os.path.lexists(self._path):
            self._reap()
        timer = self._shields.timer
        self._create_record(self._path)
        try:
            self.check_gates()
            if self._shields.timer != timer:
                raise self._busy("a Shields timer")
        except Failure:
            self._remove(self._path, self._token)
            raise

    def _reap(self) -> None:
        """Remove a dead holder's lock, while holding the reaper gate."""
        self._create_record(self._gate("reaper"))
        try:
            holder = read_record(self._path)
            self.check_gates()
            if holder:
                self._remove(self._path, holder.get("token"))
        finally:
            self._remove(self._gate("reaper"), self._token)

    def _create_record(self, path: Path) -> None:
        """Atomically create our record at `path`, or raise if one exists."""
        timer = self._shields.timer
        record = {
            "version": 1,
            "sandboxName": self._entry.name,
            "pid": os.getpid(),
            "processIdentity": _process_identity(os.getpid()),
            **_host_identity(),
            **({"shieldsTakeoverToken": timer.token} if timer else {}),
            "token": self._token,
            "acquiredAt": datetime.now(timezone.utc).isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        }
        for directory in (path.parent.parent, path.parent):
            with suppress(FileExistsError):
                directory.mkdir(mode=0o700)
                self._chown_to_user(directory)
        candidate = Path(f"{path}.candidate-{os.getpid()}-{self._token}")
        try:
            with synced_file(candidate) as file:
                file.write(json.dumps(record, separators=(",", ":")).encode() + b"\n")
            self._chown_to_user(candidate)
            os.link(candidate, path)
        except FileExistsError:
            raise self._busy("another process") from None
        finally:
            candidate.unlink(missing_ok=True)

    def _chown_to_user(self, path: Path) -> None:
        """Give a file that root created to NemoClaw's user, whose CLI it would otherwise break."""
        if os.geteuid() == 0:
            status = self._entry.file.parent.stat()
            os.chown(path, status.st_uid, status.st_gid, follow_symlinks=False)

    def _remove(self, path: Path, token: Any) -> None:
        """Remove the record at `path` if it has this token.

        It is renamed first, so that a newer one can be put back.
        """
        if (read_record(path) or {}).get("token") != token:
            return
        moved = Path(f"{path}.reclaim-{os.getpid()}-{self._token}")
        with suppress(FileNotFoundError):
            path.rename(moved)
            if (read_record(moved) or {}).get("token") != token:
                os.link(moved, path)
            moved.unlink()
