"""The packages that the role `host` installs for every user, under any of the host's Pythons."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager

FOLDER = "/opt/lifeboat/sdk"


@contextmanager
def on_path() -> Iterator[None]:
    sys.path.insert(0, FOLDER)
    try:
        yield
    finally:
        sys.path.remove(FOLDER)
