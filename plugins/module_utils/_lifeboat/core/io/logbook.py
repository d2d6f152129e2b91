"""Write and read records that no repair relies on. They are not synced, and a damaged one reads as missing."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import Failure
from ..parsing import typed
from . import bounded
from .durable import private_opener

_MAX_LINES_FILE_BYTES = 256 << 10
# A record is overwritten in place, always at this length, so that nobody finds it empty and a kill leaves no draft.
_RECORD_BYTES = 4096
_READ_ATTEMPTS = 3


def overwrite(path: Path, record: dict[str, Any]) -> None:
    """Replace the one record of a file, or raise OSError."""
    descriptor = private_opener(str(path), os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK)
    try:
        os.write(descriptor, json.dumps(record).encode().ljust(_RECORD_BYTES))
    finally:
        os.close(descriptor)


def read(path: Path) -> Any:
    """Return the record that `overwrite` wrote, or None."""
    for _attempt in range(_READ_ATTEMPTS):
        try:
            return typed.parse(bounded.read_file(path, _RECORD_BYTES))
        except (OSError, Failure):
            break
        except ValueError:
            # It was read in the middle of a write.
            continue
    return None


def append(directory: Path, names: Sequence[str], record: dict[str, Any]) -> None:
    """Add a line to the first of two files, or raise OSError. A full file replaces the second."""
    newer, older = (directory / name for name in names)
    line = json.dumps(record).encode() + b"\n"
    if newer.is_file() and newer.stat().st_size + len(line) > _MAX_LINES_FILE_BYTES:
        newer.replace(older)
    with open(newer, "a+b", opener=private_opener) as file:
        size = file.tell()
        is_torn = size > 0 and os.pread(file.fileno(), 1, size - 1) != b"\n"
        file.write(b"\n" + line if is_torn else line)


def newest_first(directory: Path, names: Sequence[str]) -> Iterator[Any]:
    """Yield the records that `append` wrote."""
    for name in names:
        with suppress(OSError, Failure):
            for line in reversed(bounded.read_file(directory / name, _MAX_LINES_FILE_BYTES).splitlines()):
                with suppress(ValueError):
                    yield typed.parse(line)
