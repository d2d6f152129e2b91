"""Render what the hosts said of their backups as one table."""

from __future__ import annotations

import stat
from collections.abc import Iterator
from typing import Any

from .._report import wording
from .results import Result, calls_of, error_of, unreachable

_TITLES = ("HOST", "SANDBOX", "TIME (UTC)", "KIND", "LABEL", "SIZE", "IMAGE", "CONSISTENCY", "WHERE", "ID")
_TYPES = {"file": stat.S_IFREG, "folder": stat.S_IFDIR, "symlink": stat.S_IFLNK, "fifo": stat.S_IFIFO}


class BackupTable:
    """Collects each host's results. A backup that several hosts see in one repository gets one row."""

    def __init__(self, action: str) -> None:
        self._action = action
        self._rows: dict[tuple[str, str, str], dict[str, Any]] = {}
        self._faults: list[str] = []
        self._offline: list[str] = []
        self._names: set[str] = set()
        self._has_answer = False

    def add_host(self, host: str, chosen: Result | None, listed: Result | None, fetched: Result | None) -> None:
        """Add what the modules `_choose` and `_backups` returned on a host, and what was then fetched from it."""
        calls = [*calls_of(chosen), *calls_of(listed)]
        if why := unreachable(calls):
            self._offline.append(f"{host} is offline, so its store is left out: {why.rpartition('ssh: ')[2].strip()}")
            return
        self._has_answer = True
        copies = {call["__lifeboat_copy"]["copy"]: call for call in calls_of(fetched) if "__lifeboat_copy" in call}
        for call in calls:
            self._names.update(filter(None, [call.get("__lifeboat_subject", {}).get("name")]))
            if call.get("failed"):
                self._faults.append(f"{host}: {_told(error_of(call))}")
            for found in call.get("backups", ()):
                row = {"host": host, **found, **_outcome_of_fetch(found, copies.get(found.get("copy")))}
                known = self._rows.get(key := (row["host"], row["name"], row["id"]))
                if known is None or row["in_store"]:
                    self._rows[key] = row

    @property
    def _left_out(self) -> list[str]:
        """Return a line for each named sandbox that has no backup to check on any host."""
        names = self._names - {row["name"] for row in self._rows.values()}
        is_check = self._action in ("verify", "drill")
        return [f"{name} has no backup to {self._action}" for name in sorted(names)] if is_check else []

    @property
    def has_failed(self) -> bool:
        """Return whether anything failed. Only a listing may find nothing, or leave a host out."""
        has_error = any(row["error"] for row in self._rows.values())
        is_incomplete = self._action != "list" and (bool(self._offline) or not (self._rows or self._action == "remove"))
        return bool(self._faults or self._left_out) or has_error or is_incomplete or not self._has_answer

    def lines(self) -> list[str]:
        newest_first = sorted(self._rows.values(), key=lambda row: str(row["id"]), reverse=True)
        rows = sorted(newest_first, key=lambda row: (row["host"], row["name"]))
        title, *aligned = wording.aligned([_TITLES, *map(_cells, rows)])
        body = [line for row, text in zip(rows, aligned) for line in (text, *(f"    {each}" for each in _details(row)))]
        lines = [title, *body] if rows else ["No backup was found."]
        return [wording.plain(line) for line in (*lines, *self._left_out, *self._offline, *self._faults)]


def _told(error: Result) -> str:
    return f"{error['msg']} [{error['code']}] {error.get('hint') or ''}".strip()


def _outcome_of_fetch(found: Result, call: Result | None) -> dict[str, Any]:
    if "copy" not in found:
        return {}
    if call is None or call.get("failed") or call.get("unreachable") or "dest" not in call:
        return {"error": error_of(call or {"msg": "the file was not fetched"})}
    return {"done": f"fetched to {call['dest']}"}


def _cells(row: Result) -> tuple[str, ...]:
    where = ", ".join(place for place in ("store", "restic") if row[f"in_{place}"])
    if "created" not in row:
        return (row["host"], row["name"], *"-" * 6, where, row["id"])
    time = row["created"][:16].replace("T", " ")
    described = (time, row["kind"], row["label"] or "-", wording.size(row["bytes"]), wording.image(row["image"]))
    return (row["host"], row["name"], *described, row["consistency"], where, row["id"])


def _details(row: Result) -> Iterator[str]:
    if row["flaw"] and row.get("kind") in ("regular", None):
        yield f"note: it {row['flaw']}"
    if row["is_held"]:
        yield "note: it is held, so retention keeps it"
    if row["error"]:
        yield f"failed: {_told(row['error'])}"
    elif row.get("done"):
        yield row["done"]
    files = row.get("files") or ()
    cells = [
        (
            stat.filemode(_TYPES.get(each["type"], stat.S_IFREG) | each["mode"]),
            f"{each['uid']}:{each['gid']}",
            str(each["size"]),
            each["path"],
        )
        for each in files
    ]
    yield from wording.aligned(cells)
    if row.get("files_not_listed"):
        yield f"and {row['files_not_listed']:,} more; choose a directory with lifeboat_path"
    elif "files" in row and not files:
        yield "it has no file there"
