"""Let a child process see only one directory, so that no symlink in it leads to the host's files."""

from __future__ import annotations

import ctypes
import errno
import os
import sys
from collections.abc import Callable, Sequence

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_BIND, _RECURSIVE, _PRIVATE = 0x1000, 0x4000, 0x40000

Mounts = Callable[[], Sequence[tuple[str, str, str]]]


def _checked(status: int, subject: str) -> None:
    """Raise the OSError of a libc call that failed."""
    if status:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), subject)


def join(libc: ctypes.CDLL, pid: int) -> None:
    """Enter another process's user namespace, and a private copy of its mount namespace."""
    files = {kind: f"/proc/{pid}/ns/{name}" for kind, name in ((_NEW_USERS, "user"), (_NEW_MOUNTS, "mnt"))}
    foreign = {
        kind: os.open(file, os.O_RDONLY)
        for kind, file in files.items()
        if os.readlink(file) != os.readlink(file.replace(str(pid), "self"))
    }
    for kind, descriptor in foreign.items():
        _checked(libc.setns(descriptor, kind), files[kind])
        os.close(descriptor)
    if _NEW_USERS in foreign:
        os.setresgid(0, 0, 0)
        os.setresuid(0, 0, 0)
    _checked(libc.unshare(_NEW_MOUNTS), "a mount namespace")
    _checked(libc.mount(None, b"/", None, ctypes.c_ulong(_RECURSIVE | _PRIVATE), None), "/")


def confine(libc: ctypes.CDLL, root: str, mounts: Mounts) -> None:
    """Change the root to `root`, and bind the mounts into it.

    `mounts` is called inside. For each it gives a directory on the host, a path within it, and where that is to appear.
    """
    host = os.open("/", os.O_RDONLY)
    os.umask(0o022)
    os.chroot(root)
    os.chdir("/")
    # From here on, an import would run the container's files.
    sys.meta_path.clear()
    inside = os.open("/", os.O_RDONLY)
    for top, source, target in mounts():
        # The source is looked up as the host sees it, and the target as the container does.
        _change_root(host)
        real, base = os.path.realpath(source), os.path.realpath(top)
        if os.path.commonpath([real, base]) != base:
            raise OSError(errno.EXDEV, "the subpath leads out of its volume", source)
        parent, name = os.path.split(real)
        is_directory = os.path.isdir(source)
        parent_descriptor = os.open(parent, os.O_PATH)
        _change_root(inside)
        _make_mount_point(target, is_directory)
        os.fchdir(parent_descriptor)
        flags = ctypes.c_ulong(_BIND | _RECURSIVE)
        _checked(libc.mount(os.fsencode(f"./{name}"), os.fsencode(target), None, flags, None), source)
        os.chdir("/")
        os.close(parent_descriptor)
    os.close(host)


def _change_root(descriptor: int) -> None:
    os.fchdir(descriptor)
    os.chroot(".")


def _make_mount_point(path: str, is_directory: bool) -> None:
    if not os.path.lexists(path):
        os.makedirs(path if is_directory else os.path.dirname(path), 0o755, exist_ok=True)
        if not is_directory:
            os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644))
