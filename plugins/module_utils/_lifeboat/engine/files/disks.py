"""Find the disks that hold containers, and flush them. The engines leave what is written in the page cache."""

from __future__ import annotations

import ctypes
import os
import re
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from ...host.machine import text_of
from ..client import Engine

_SYSTEMS_CONTAINERD = ("/run/containerd/containerd.sock", "/var/run/containerd/containerd.sock")


def layers_directory(engine: Engine) -> str:
    """Return the directory of the writable layers. The system's containerd keeps them apart from Docker's data."""
    is_in_containerd = ["driver-type", "io.containerd.snapshotter.v1"] in (engine.info.get("DriverStatus") or ())
    if not is_in_containerd or (engine.info.get("Containerd") or {}).get("Address") not in _SYSTEMS_CONTAINERD:
        return engine.root
    # Python 3.9 has no reader of TOML.
    before_tables = re.split(r"(?m)^\s*\[", text_of(Path("/etc/containerd/config.toml")))[0]
    chosen = re.search(r"""(?m)^\s*root\s*=\s*["'](/[^"']*)""", before_tables)
    return chosen[1] if chosen else "/var/lib/containerd"


def sync(directories: Iterable[str]) -> None:
    """Sync the disk of each directory, and raise OSError if that fails.

    If one cannot be opened, sync every disk, which any user may do.
    """
    with ExitStack() as opened:
        by_disk = {}
        try:
            syncfs = ctypes.CDLL(None, use_errno=True).syncfs
            for directory in directories:
                descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
                opened.callback(os.close, descriptor)
                by_disk[os.fstat(descriptor).st_dev] = descriptor
        except (OSError, AttributeError):
            os.sync()
            return
        for descriptor in by_disk.values():
            if syncfs(descriptor):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
