"""Runs of zeros, which take no room in the store."""

from __future__ import annotations

import os
from typing import BinaryIO

GRAIN = 64 << 10
# Content does not begin at a block of the disk, so each end of a hole takes up to one.
EDGES = 8 << 10
_ZEROS = bytes(GRAIN)


def zero_grains(block: bytes) -> list[bool]:
    return [block.startswith(_ZEROS, start) for start in range(0, len(block), GRAIN)]


def write_with_holes(file: BinaryIO, block: bytes) -> None:
    """At the file's end."""
    if len(block) < GRAIN or not any(grains := zero_grains(block)):
        file.write(block)
        return
    for number, is_zero in enumerate(grains):
        if is_zero:
            file.seek(GRAIN, os.SEEK_CUR)
        else:
            file.write(block[number * GRAIN : (number + 1) * GRAIN])
    if grains[-1]:
        file.truncate()
