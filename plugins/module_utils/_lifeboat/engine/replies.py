"""Take in the engine's replies: each up to a limit, and noting the settings that an error could quote."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from ..core.io import bounded
from ..core.known_secrets import conceal
from ..core.parsing import typed

# They say where things are, and an error without them would name nothing.
_PUBLIC_VARIABLES = ("PATH", "HOME", "TERM", "LANG")


def gathered(path: str, blocks: Iterable[bytes]) -> list[bytes]:
    """`path` is the request's."""
    is_changes = path.endswith("/changes")
    most = bounded.CHANGES_BYTES if is_changes else bounded.ENGINE_REPLY_BYTES
    kept, size, rows = [], 0, 0
    for block in blocks:
        kept.append(block)
        if (size := size + len(block)) > most:
            raise bounded.too_much(f"the engine's reply to {path}", most)
        # Parsed, a row takes ten times its size, so they are counted first.
        if is_changes and (rows := rows + block.count(b'"Kind"')) > bounded.CHANGES:
            raise bounded.too_much("the container's list of changes", bounded.CHANGES, "entries")
    return kept


def note_settings(path: str, sent: Any, received: bytes) -> None:
    """The caller reports a reply that makes no sense."""
    with suppress(ValueError, TypeError, AttributeError, LookupError):
        if re.search(r"/containers/[^/]+/json$", path):
            described = typed.parse(received)
            _conceal(described["Config"], described["HostConfig"], described)
        elif path.endswith("/containers/create"):
            _conceal(body := typed.parse(sent), body["HostConfig"], {"Name": path})


def _conceal(config: dict[str, Any], host_config: dict[str, Any], described: dict[str, Any]) -> None:
    variables = [entry for entry in config.get("Env") or () if entry.partition("=")[0] not in _PUBLIC_VARIABLES]
    program, *arguments = [*(config.get("Entrypoint") or ()), *(config.get("Cmd") or ())] or [""]
    drivers = (
        ((mount.get("VolumeOptions") or {}).get("DriverConfig") or {}) for mount in host_config.get("Mounts") or ()
    )
    tables = [config.get("Labels"), (host_config.get("LogConfig") or {}).get("Config"), host_config.get("Annotations")]
    tables += [driver.get("Options") for driver in drivers]
    values = [entry.partition("=")[2] for entry in variables] + arguments
    values += (config.get("Healthcheck") or {}).get("Test") or ()
    values += [value for table in tables for value in (table or {}).values()]
    places = [mount.get(key) for mount in described.get("Mounts") or () for key in ("Source", "Destination")]
    names = [described.get("Id"), described.get("Name"), config.get("Image"), config.get("WorkingDir"), program]
    conceal(values, public="\0".join(map(str, [*names, *places, host_config.get("NetworkMode")])))
