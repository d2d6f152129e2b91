"""Detect runs of zeros and store them as holes, which take no space."""

from __future__ import annotations

import os
from typing import BinaryIO

GRAIN = 64 << 10
# Content is not aligned to disk blocks, so each end of a hole can still occupy one block.
EDGES = 8 << 10
_ZEROS = bytes(GRAIN)


def zero_grains(block: bytes) -> list[bool]:
    """Return, for each GRAIN bytes of `block`, whether they are all zeros."""
    return [block.startswith(_ZEROS, start) for start in range(0, len(block), GRAIN)]


def write_with_holes(file: BinaryIO, block: bytes) -> None:
    """Append `block` to a file that is positioned at its end, seeking over runs of zeros."""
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
