"""Read the engine's replies up to a limit, and register the settings in them that an error must not quote."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from ..core.io import bounded
from ..core.known_secrets import conceal
from ..core.parsing import typed

# They say where things are, and an error without them would name nothing.
_PUBLIC_VARIABLES = ("PATH", "HOME", "HOSTNAME", "TERM", "LANG")


def read_within_limit(path: str, blocks: Iterable[bytes]) -> list[bytes]:
    """Return the blocks of the reply to a request for `path`, and raise if it is too large."""
    is_changes = path.endswith("/changes")
    limit = bounded.CHANGES_BYTES if is_changes else bounded.ENGINE_REPLY_BYTES
    kept = []
    size = rows = 0
    for block in blocks:
        kept.append(block)
        if (size := size + len(block)) > limit:
            raise bounded.limit_exceeded(f"the engine's reply to {path}", limit)
        # Parsed, a row takes ten times its size, so they are counted first.
        if is_changes and (rows := rows + block.count(b'"Kind"')) > bounded.CHANGES:
            raise bounded.limit_exceeded("the container's list of changes", bounded.CHANGES, "entries")
    return kept


def register_secrets(path: str, sent: Any, received: bytes) -> None:
    """Register a container's settings as secrets, from an inspect reply or a create request.

    A malformed reply is ignored here, since the caller reports it.
    """
    with suppress(ValueError, TypeError, AttributeError, LookupError):
        if re.search(r"/containers/[^/]+/json$", path):
            inspected = typed.parse(received)
            _conceal_settings(inspected["Config"], inspected["HostConfig"], inspected)
        elif path.endswith("/containers/create"):
            body = typed.parse(sent)
            _conceal_settings(body, body["HostConfig"], {"Name": path})


def _conceal_settings(config: dict[str, Any], host_config: dict[str, Any], inspected: dict[str, Any]) -> None:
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
    mount_paths = [mount.get(key) for mount in inspected.get("Mounts") or () for key in ("Source", "Destination")]
    names = [inspected.get("Id"), inspected.get("Name"), config.get("Image"), config.get("WorkingDir"), program]
    conceal(values, public="\0".join(map(str, [*names, *mount_paths, host_config.get("NetworkMode")])))
