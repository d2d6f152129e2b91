"""Distinguish the host's directories that hold a workload's data from those that belong to the system."""

from __future__ import annotations

import os
import stat
from contextlib import suppress

from ...core import paths

# These are the system's own, but data may lie below them.
_SYSTEM_TOPS = frozenset(
    ("/", "/etc", "/tmp", "/usr", "/usr/local", "/usr/share", "/var", "/var/cache", "/var/lib", "/var/log", "/var/tmp")
)
_SYSTEM_TREES = (
    *("/boot", "/dev", "/proc", "/run", "/sys", "/tmp/.X11-unix", "/var/log/journal", "/var/run"),
    *(top + name for top in ("/", "/usr/") for name in ("bin", "sbin", "lib", "lib32", "lib64")),
    *(f"/etc/{name}" for name in ("group", "hostname", "hosts", "localtime", "machine-id", "passwd", "resolv.conf")),
    *("/etc/shadow", "/etc/ssl/certs", "/etc/timezone", "/usr/share/zoneinfo"),
    *(f"/var/lib/{name}" for name in ("containerd", "containers", "docker", "kubelet")),
)
# Removable disks, and the user's directories as Docker Desktop names them.
_DATA_TREES = ("/run/media", "/run/desktop/mnt")


def is_system_path(source: str, engine_root: str) -> bool:
    """Tell whether a bind's source is a socket, a device, a system directory or the engine's own."""
    real = os.path.realpath(source)
    with suppress(OSError):
        mode = os.stat(real).st_mode
        if not stat.S_ISDIR(mode) and not stat.S_ISREG(mode):
            return True
    if any(paths.is_within(real, tree) for tree in _DATA_TREES) or "/_data/" in f"{real}/":
        # The latter is how the engines name a volume's directory.
        return False
    return real in _SYSTEM_TOPS or any(paths.is_within(real, tree) for tree in (*_SYSTEM_TREES, engine_root))


def overlap(one: str, other: str) -> bool:
    """Tell whether two host paths are the same, or one lies in the other."""
    one, other = os.path.realpath(one), os.path.realpath(other)
    return paths.is_within(one, other) or paths.is_within(other, one)
