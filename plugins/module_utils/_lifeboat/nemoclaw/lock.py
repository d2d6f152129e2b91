"""NemoClaw's per-sandbox lock, taken by its own protocol: a record of the owner, hard-linked into place."""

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
# Our tokens begin with this, so that what one of our runs left is told from what NemoClaw left.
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


def _is_of_earlier_boot(owner: dict[str, Any]) -> bool:
    boot = _BOOT_IN_IDENTITY.fullmatch(str(owner.get("processIdentity")))
    if boot is None or boot[1] == processes.boot_id():
        return False
    return owner.get("hostIdentity") == _host_identity()["hostIdentity"]


def _is_dead(owner: dict[str, Any]) -> bool:
    """Judge a lock's owner. One on another host, or in another PID namespace of this boot, counts as alive."""
    if _is_of_earlier_boot(owner):
        return True
    if any(owner.get(key) != value for key, value in _host_identity().items()):
        return False
    identity = _process_identity(owner["pid"])
    return identity is None or owner.get("processIdentity") not in (None, identity)


def _is_left_by_us(owner: dict[str, Any]) -> bool:
    return str(owner.get("token")).startswith(_OUR_MARK) and isinstance(owner.get("pid"), int) and _is_dead(owner)


class MutationLock:
    def __init__(self, row: RegistryEntry) -> None:
        self._row, self._shields = row, Shields(row)
        self._path = row.state_folder / "mcp-lifecycle-locks" / f"{hashlib.sha256(row.name.encode()).hexdigest()}.lock"
        self._token = _OUR_MARK + str(uuid.uuid4())[len(_OUR_MARK) :]

    def _gate(self, name: str) -> Path:
        return Path(f"{self._path}.{name}")

    @property
    def is_ours(self) -> bool:
        return (read_record(self._path) or {}).get("token") == self._token

    def check_gates(self) -> None:
        """Fails if the lock could not be had now. It writes nothing."""
        with host_io("read NemoClaw's lock"):
            if os.path.lexists(self._gate("containment")):
                raise self._contained("NemoClaw has contained it, after a process died in the middle of a change")
            for path in (self._gate("deadline"), self._gate("reaper"), self._path):
                self._check_owner(path)
            self._check_no_state_mutation()
            self._shields.check_not_overdue()

    def _check_owner(self, path: Path) -> None:
        owner = read_record(path)
        if owner is None or owner.get("token") == self._token:
            return
        if owner.get("sandboxName") != self._row.name or not processes.is_pid(owner.get("pid")):
            raise self._contained(f"{path} is damaged")
        if not _is_dead(owner):
            raise self._busy(f"process {owner['pid']}")
        # Only Shields made a dead process's gate or lock a matter for a person.
        if self._shields.are_retired or (path == self._gate("reaper") and _is_left_by_us(owner)):
            return
        if path != self._path or owner.get("shieldsTakeoverToken") or self._shields.timer:
            raise self._contained("a process died while it held NemoClaw's lock, and NemoClaw will not take that back")

    def _busy(self, holder: str) -> Failure:
        hint = f"Wait for it to end. The lock is {self._path}."
        return Failure(Code.SANDBOX_BUSY, f"{holder} holds NemoClaw's lock on {self._row.name}", hint=hint)

    def _contained(self, why: str) -> Failure:
        # NemoClaw asks for this order: the containment goes last.
        files = (self._path, *map(self._gate, ("reaper", "deadline", "containment")))
        commands = [shlex.join(["rm", "--", str(file)]) for file in files if os.path.lexists(file)]
        return Failure(Code.NEMOCLAW_CONTAINED, f"nothing may change {self._row.name}: {why}", commands=commands)

    def _check_no_state_mutation(self) -> None:
        """NemoClaw freezes a sandbox for some changes, and only it can finish one."""
        for prepared in self._row.state_folder.glob("runtime-provider-lifecycle/*/prepared.json"):
            record = read_record(prepared) or {}
            is_over = prepared.with_name("provider-release-finalized.json").exists()
            if (record.get("action"), record.get("sandboxName")) == ("state-mutation", self._row.name) and not is_over:
                message = f"NemoClaw has not finished a change to {self._row.name}, which is in {prepared.parent}"
                hint = "Run the `nemoclaw` command that was cut off again; `nemoclaw NAME shields status` shows more."
                if self._shields.are_retired:
                    hint = "Run `nemoclaw NAME recover`, which says what to move out of the way after a reboot."
                raise Failure(Code.NEMOCLAW_CONTAINED, message, hint=hint, reason="unfinished-state-mutation")

    @contextmanager
    def held(self, seconds: float) -> Iterator[None]:
        with host_io("take NemoClaw's lock"):
            retry(self._take, _WHILE_BUSY, seconds=seconds)
        try:
            yield
        finally:
            # A lock that stays is a dead process's soon, and those are taken back.
            with suppress(OSError, Failure):
                self._remove(self._path, self._token)

    def remove_own_leftovers(self) -> None:
        """Remove what a killed run of ours left, and a lock of an earlier boot, which can block NemoClaw for good.

        The caller holds the sandbox's own lock, so no other run of ours is at work on these files.
        """
        with host_io("clear NemoClaw's lock"):
            for file in self._path.parent.glob(f"{self._path.name}*.*-*-{_OUR_MARK}-*"):
                file.unlink()
            reaper = read_record(self._gate("reaper")) or {}
            is_dead = processes.is_pid(reaper.get("pid")) and _is_dead(reaper)
            if _is_left_by_us(reaper) or (is_dead and self._shields.are_retired):
                self._remove(self._gate("reaper"), reaper.get("token"))
            if _is_left_by_us(owner := read_record(self._path) or {}) or _is_of_earlier_boot(owner):
                self.check_gates()
                self._reap()

    def _take(self) -> None:
        self.check_gates()
        self.remove_own_leftovers()
        if os.path.lexists(self._path):
            self._reap()
        timer = self._shields.timer
        self._publish(self._path)
        try:
            self.check_gates()
            if self._shields.timer != timer:
                raise self._busy("a Shields timer")
        except Failure:
            self._remove(self._path, self._token)
            raise

    def _reap(self) -> None:
        self._publish(self._gate("reaper"))
        try:
            owner = read_record(self._path)
            self.check_gates()
            if owner:
                self._remove(self._path, owner.get("token"))
        finally:
            self._remove(self._gate("reaper"), self._token)

    def _publish(self, path: Path) -> None:
        timer = self._shields.timer
        record = {
            "version": 1,
            "sandboxName": self._row.name,
            "pid": os.getpid(),
            "processIdentity": _process_identity(os.getpid()),
            **_host_identity(),
            **({"shieldsTakeoverToken": timer.token} if timer else {}),
            "token": self._token,
            "acquiredAt": datetime.now(timezone.utc).isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        }
        for folder in (path.parent.parent, path.parent):
            with suppress(FileExistsError):
                folder.mkdir(mode=0o700)
                self._hand_over(folder)
        candidate = Path(f"{path}.candidate-{os.getpid()}-{self._token}")
        try:
            with synced_file(candidate) as file:
                file.write(json.dumps(record, separators=(",", ":")).encode() + b"\n")
            self._hand_over(candidate)
            os.link(candidate, path)
        except FileExistsError:
            raise self._busy("another process") from None
        finally:
            candidate.unlink(missing_ok=True)

    def _hand_over(self, path: Path) -> None:
        """What root leaves in a user's folder would break that user's CLI."""
        if os.geteuid() == 0:
            owner = self._row.file.parent.stat()
            os.chown(path, owner.st_uid, owner.st_gid, follow_symlinks=False)

    def _remove(self, path: Path, token: Any) -> None:
        """Only the record with this token. It is moved aside first, so that a newer one can be put back."""
        if (read_record(path) or {}).get("token") != token:
            return
        aside = Path(f"{path}.reclaim-{os.getpid()}-{self._token}")
        with suppress(FileNotFoundError):
            path.rename(aside)
            if (read_record(aside) or {}).get("token") != token:
                os.link(aside, path)
            aside.unlink()
