"""Generates, makes and examines a running container's files through /proc, where the archive API plays no part."""

import hashlib
import os
import shutil
import stat
import struct
from pathlib import Path
from typing import NamedTuple

from hypothesis import strategies as st
from support.containers.plain import inspect
from support.privileges import require_root

ACCESS_ACL, DEFAULT_ACL = "system.posix_acl_access", "system.posix_acl_default"
# The owner, user 1234, the group, the mask and others, in the kernel's encoding.
_ACL_ROWS = ((1, 7, -1), (2, 5, 1234), (4, 5, -1), (16, 5, -1), (32, 0, -1))
ACL = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *row) for row in _ACL_ROWS)

# Few names, and those of the image among them, so that changes collide and types change.
SHIPPED = {f"/sandbox/{name}": "shipped" for name in ("a/b/c", "a/n\udcff", "a/n\udcfe", "b")}
_COMMON = st.sampled_from(["a", "b", "c"])
_ODD = st.sampled_from(
    ["n\udcff", "n\udcfe", "n\ufffd", "new\nline", "t\tx link to y", "é" * 127, ".wh.a", "..a", "%2F?"]
)
_NAMES = st.one_of(_COMMON, _COMMON, _ODD)
_PATHS = st.one_of(*[st.lists(_NAMES, min_size=1, max_size=3)] * 5, st.lists(_COMMON, min_size=20, max_size=40))
_IDS = st.sampled_from([0, 998, 1234, 2**21 + 5])
_XATTRS = {"user.note": b"text", "user.bin": b"\0\xff\n=", ACCESS_ACL: ACL, DEFAULT_ACL: ACL}


class Change(NamedTuple):
    kind: str
    names: list
    mode: int
    owner: tuple
    content: bytes
    target: str
    xattrs: list
    mtime_ns: int


CHANGES = st.lists(
    st.builds(
        Change,
        st.sampled_from(["file", "directory", "symlink", "hardlink", "delete", "fifo", "edit"]),
        _PATHS,
        st.integers(0, 0o7777),
        st.tuples(_IDS, _IDS),
        st.binary(max_size=600),
        st.sampled_from(["a", "b", ".", "..", "../../etc", "/etc/motd", "/sandbox", "/no/such", "n\udcff" * 60]),
        st.lists(st.sampled_from(sorted(_XATTRS)), max_size=2),
        st.integers(10**18, 2 * 10**18),
    ),
    min_size=6,
    max_size=16,
)


def inside(container, path):
    """Return the host's path to a container's file. Absolute symlinks below it lead to the host: follow none."""
    require_root("looking at a container's files through /proc")
    return Path(f"/proc/{inspect(container)['State']['Pid']}/root{path}")


def _is_directory(path):
    return not path.is_symlink() and path.is_dir()


def _is_file(path):
    return not path.is_symlink() and path.is_file()


def _clear(path):
    if _is_directory(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        path.unlink()


def _all_in(top):
    yield top
    for child in sorted(top.iterdir()) if _is_directory(top) else ():
        yield from _all_in(child)


def edit_in_disguise(file):
    """Change a file's content, and keep its size and time."""
    before = file.stat()
    file.write_bytes(bytes(byte ^ 1 for byte in file.read_bytes()))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def apply(top, changes, *, hidden):
    """Apply the changes. With `hidden`, also those that the engine's archive and list of changes do not show."""
    for change in changes:
        path = top
        for name in change.names[:-1]:
            if not _is_directory(path := path / name):
                _clear(path)
                path.mkdir()
        _apply(top, path / change.names[-1], change, hidden)


def _apply(top, path, change, hidden):
    files = [file for file in _all_in(top) if _is_file(file) and path not in (file, *file.parents)]
    other = files[change.mode % len(files)] if files else None
    if change.kind == "edit":
        if other and hidden:
            edit_in_disguise(other)
        return
    if change.kind != "directory" or not _is_directory(path):
        _clear(path)
    if change.kind == "hardlink" and other:
        os.link(other, path)
    if change.kind in ("delete", "hardlink"):
        return
    {
        "file": lambda: path.write_bytes(change.content),
        "directory": lambda: path.mkdir(exist_ok=True),
        "symlink": lambda: path.symlink_to(change.target),
        "fifo": lambda: os.mkfifo(path),
    }[change.kind]()
    os.chown(path, *change.owner, follow_symlinks=False)
    for name in change.xattrs if hidden and change.kind in ("file", "directory") else ():
        if name != DEFAULT_ACL or change.kind == "directory":
            os.setxattr(path, name, _XATTRS[name])
    if change.kind != "symlink":
        path.chmod(change.mode)
    os.utime(path, ns=(change.mtime_ns, change.mtime_ns), follow_symlinks=False)


def snapshot(top):
    """Return the facts of each path, by name."""
    found, first_names = {}, {}
    for path in _all_in(top):
        name, status = str(path.relative_to(top)), path.lstat()
        is_file, is_link = stat.S_ISREG(status.st_mode), stat.S_ISLNK(status.st_mode)
        names = [name for name in os.listxattr(path, follow_symlinks=False) if name != "security.selinux"]
        found[name] = {
            "mode": stat.filemode(status.st_mode),
            "owner": (status.st_uid, status.st_gid),
            "content": hashlib.sha256(path.read_bytes()).hexdigest() if is_file else is_link and os.readlink(path),
            "first_name": is_file and first_names.setdefault((status.st_dev, status.st_ino), name),
            "xattrs": {name: os.getxattr(path, name, follow_symlinks=False) for name in names},
            "seconds": status.st_mtime_ns // 10**9,
            "nanoseconds": status.st_mtime_ns % 10**9,
        }
    return found


def differences(expected, found, ignoring=()):
    """Return the differences between two snapshots."""
    wrong = {path: "lacking" if path in expected else "surplus" for path in expected.keys() ^ found.keys()}
    for path in expected.keys() & found.keys():
        for fact in expected[path].keys() - set(ignoring):
            if expected[path][fact] != found[path][fact]:
                wrong[path, fact] = expected[path][fact], found[path][fact]
    return wrong
