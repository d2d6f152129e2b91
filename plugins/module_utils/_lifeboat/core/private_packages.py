"""Import the packages that the role `host` installs for every user, under any of the host's Pythons."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager

DIRECTORY = "/opt/lifeboat/sdk"


@contextmanager
def on_path() -> Iterator[None]:
    """Put those packages first on `sys.path` for the length of the block."""
    sys.path.insert(0, DIRECTORY)
    try:
        yield
    finally:
        sys.path.remove(DIRECTORY)
