"""Decide whether a file's inode number and ctime will show every later change to its content."""

from __future__ import annotations

import ctypes
import os
import time
from functools import cache

from .status import Status

# A write sets the time when it begins and can take a while, and some file systems count in whole seconds.
_WHILE_WRITTEN_NS = 2_000_000_000
# The kernel's clock for files advances at least every 10 ms.
_AT_REST_NS = 20_000_000
# ext4, XFS, Btrfs, ZFS, F2FS and bcachefs. Others have no real ctime, take it from a server, or never write pages back.
_LOCAL_DISKS = frozenset((0xEF53, 0x58465342, 0x9123683E, 0x2FC12FC1, 0xF2F52010, 0xCA451A4E))
_OVERLAY = 0x794C7630
_DIRTY_FOR_AT_MOST_NS = 3600 * 10**9
_WAIT_AND_START_WRITEBACK = 3


@cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None)
    libc.sync_file_range.argtypes = ctypes.c_int, ctypes.c_int64, ctypes.c_int64, ctypes.c_uint
    return libc


def is_reliable(status: Status, descriptor: int, *, at_rest: bool) -> bool:
    """Return whether the content that is read next can be recognised by this status later.

    A write through a memory map sets the ctime only if it dirties a clean page, so this starts the file's writeback.
    """
    age = time.time_ns() - status.ctime_ns
    has_fine_times = status.ctime_ns % 10**9
    if age < (_AT_REST_NS if at_rest and has_fine_times else _WHILE_WRITTEN_NS):
        return False
    statfs = (ctypes.c_uint * 64)()
    if _libc().fstatfs(descriptor, statfs) or not (statfs[0] in _LOCAL_DISKS or statfs[0] == _OVERLAY):
        return False
    if at_rest:
        return True
    if statfs[0] != _OVERLAY:
        return not _libc().sync_file_range(descriptor, 0, 0, _WAIT_AND_START_WRITEBACK)
    # An overlay passes on only a full sync, which is slow.
    if age < _DIRTY_FOR_AT_MOST_NS:
        os.fdatasync(descriptor)
    return True
