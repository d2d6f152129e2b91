"""Answer requests about a container's files from the directories that hold them. `client.View` is the other side.

It runs as root, in a child process or a helper container, so it imports only the standard library. The files are not
trusted: it follows none of their symlinks, and opens only directories and regular files.
"""

from __future__ import annotations

import errno
import marshal
import os
import re
import resource
import socket
import stat
import struct
import sys
from collections.abc import Iterator
from typing import Any

# A status is the inode number and ctime, then the mode, uid, gid, size, and the mtime's seconds and nanoseconds.
STATUS = struct.Struct("<QqIIIqqI")
LENGTH = struct.Struct("<Q")
# The reply for a path below a symlink or a file.
UNREACHABLE = b""
CHANGED, ADDED, DELETED = 0, 1, 2
# These belong to the host or to the storage driver, which sets them again for each container.
HOST_XATTRS = re.compile(
    r"(?:trusted|user)\.(?:overlay|fuseoverlayfs)\.|user\.containers\.|security\.(?:selinux|SMACK|evm|ima)"
)
_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENODATA)
_BLOCK_BYTES = 1 << 20

# One directory as the layers have it, topmost first: each layer's number, and an open descriptor.
Stack = list[tuple[int, int]]
# One layer's copy of an entry: the layer's number, its directory, its name there, and its status.
Copy = tuple[int, int, bytes, os.stat_result]


def pack_status(numbers: tuple[int, ...], target: bytes, device: int, link: Any, xattrs: Any) -> bytes:
    """Return an entry's status. What most entries lack follows the numbers, in an encoding that is deterministic."""
    rare = target, device, link, xattrs
    return STATUS.pack(*numbers) + marshal.dumps(rare, 2) if any(rare) else STATUS.pack(*numbers)


def _status(name: bytes, found: os.stat_result, *, follow: bool = False) -> bytes:
    """Return the status of an entry of the working directory."""
    mode = found.st_mode
    size = found.st_size if stat.S_ISREG(mode) else 0
    numbers = found.st_ino, found.st_ctime_ns, mode, found.st_uid, found.st_gid, size, *divmod(found.st_mtime_ns, 10**9)
    names = _xattr_names(name, follow)
    if not names and found.st_nlink == 1 and stat.S_ISREG(mode):
        return STATUS.pack(*numbers)
    own = sorted(key for key in names if not HOST_XATTRS.match(key))
    xattrs = tuple((os.fsencode(key), os.getxattr(name, key, follow_symlinks=follow)) for key in own)
    link = (found.st_dev, found.st_ino) if found.st_nlink > 1 and not stat.S_ISDIR(mode) else None
    return pack_status(numbers, os.readlink(name) if stat.S_ISLNK(mode) else b"", found.st_rdev, link, xattrs)


def _xattr_names(name: bytes, follow: bool = False) -> list[str]:
    try:
        return os.listxattr(name, follow_symlinks=follow)
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        return []


def _raise_unless_gone(error: OSError) -> None:
    if error.errno not in _GONE:
        raise error


def _by_descriptor(descriptor: int) -> bytes:
    return b"/proc/self/fd/%d" % descriptor


class Tree:
    """The files of one mount: a directory, a single file, or the layers of an overlay with the writable one first.

    Paths are relative to the mount. The kernel's overlayfs documentation has the rules by which layers are merged.
    """

    def __init__(self, layers: list[bytes], marks: str) -> None:
        self._top = [(number, os.open(layer, os.O_PATH)) for number, layer in enumerate(layers)]
        # The prefix of the attributes with which an overlay marks its entries.
        self._marks = marks if len(layers) > 1 else ""
        self._opened: list[int] = []

    def release(self) -> None:
        """Close what the last request has opened."""
        while self._opened:
            os.close(self._opened.pop())

    def _pin(self, directory: int, name: bytes, flags: int = 0) -> int:
        self._opened.append(os.open(name, os.O_PATH | os.O_NOFOLLOW | flags, dir_fd=directory))
        return self._opened[-1]

    def _is_whiteout(self, found: os.stat_result) -> bool:
        return bool(self._marks) and stat.S_ISCHR(found.st_mode) and not found.st_rdev

    def _copies(self, stack: Stack, name: bytes) -> Iterator[Copy]:
        """Yield the copies that make up an entry. The first has its metadata, and the last a file's content."""
        for layer, directory in stack:
            if name in (b"", b".", b"..") or b"/" in name:
                return
            try:
                found = os.lstat(name, dir_fd=directory)
            except FileNotFoundError:
                continue
            if self._is_whiteout(found):
                return
            yield layer, directory, name, found
            if not self._marks:
                return
            os.fchdir(directory)
            keys = (key for key in _xattr_names(name) if key.startswith(self._marks))
            marks = {key[len(self._marks) :]: os.getxattr(name, key, follow_symlinks=False) for key in keys}
            if marks.get("opaque") == b"y" or not (stat.S_ISDIR(found.st_mode) or "metacopy" in marks):
                return
            name = marks.get("redirect", name)
            if name.startswith(b"/"):
                parent, _slash, name = name.rpartition(b"/")
                yield from self._copies(self._enter(parent, layer + 1) or [], name)
                return

    def _enter(self, path: bytes, first_layer: int = 0) -> Stack | None:
        """Open a directory in the layers. The result is empty if it is missing, and None if it is not a directory."""
        stack = self._top[first_layer:]
        for name in filter(None, path.split(b"/")):
            outer, stack = stack, []
            for layer, directory, real_name, found in self._copies(outer, name):
                if not stat.S_ISDIR(found.st_mode):
                    if not stack:
                        return None
                    break
                stack.append((layer, self._pin(directory, real_name, os.O_DIRECTORY)))
            # A deep path would otherwise use up the descriptors.
            for _layer, directory in outer:
                if directory in self._opened:
                    self._opened.remove(directory)
                    os.close(directory)
        return stack

    def status(self, path: bytes) -> bytes | None:
        """Return an entry's status, None if it is missing, or UNREACHABLE."""
        if not path:
            return _status(_by_descriptor(top := self._top[0][1]), os.fstat(top), follow=True)
        parent, _slash, name = path.rpartition(b"/")
        if (stack := self._enter(parent)) is None:
            return UNREACHABLE
        for _layer, directory, _name, found in self._copies(stack, name):
            os.fchdir(directory)
            return _status(name, found)
        return None

    def children(self, path: bytes) -> list[tuple[bytes, bytes]]:
        """Return the name and status of each entry of a directory, sorted."""
        statuses: dict[bytes, bytes] = {}
        for _layer, directory in self._enter(path) or ():
            os.fchdir(directory)
            for name in os.listdir(b"."):
                if name not in statuses:
                    try:
                        found = os.lstat(name)
                        statuses[name] = b"" if self._is_whiteout(found) else _status(name, found)
                    except OSError as error:
                        _raise_unless_gone(error)
        return sorted(each for each in statuses.items() if each[1])

    def open(self, paths: list[bytes], flags: int) -> tuple[list[bytes | None], list[int]]:
        """Return the status of each path that is a regular file or else None, and the descriptors of those files."""
        statuses: list[bytes | None] = []
        files = []
        entered, stack = None, self._top
        for path in paths:
            parent, _slash, name = path.rpartition(b"/")
            statuses.append(None)
            try:
                if parent != entered:
                    entered, stack = None, self._enter(parent) or []
                    entered = parent
                pins = [self._pin(*copy[1:3]) for copy in self._copies(stack, name)] if path else [self._top[0][1]]
                found = [os.fstat(pin) for pin in pins]
                # Opening a device or a pipe that was swapped in could have side effects, or block.
                if found and all(stat.S_ISREG(each.st_mode) for each in found):
                    if flags != os.O_RDONLY and (len(pins) > 1 or self._is_in_image_only(stack, name)):
                        continue
                    status = _status(_by_descriptor(pins[0]), found[0], follow=True)
                    self._opened.append(os.open(_by_descriptor(pins[-1]), flags))
                    files.append(self._opened[-1])
                    statuses[-1] = status
            except OSError as error:
                _raise_unless_gone(error)
        return statuses, files

    def _is_in_image_only(self, stack: Stack, name: bytes) -> bool:
        return next(self._copies(stack, name))[0] > 0

    def gained_xattrs(self, path: bytes) -> list[str]:
        """Return the names of the attributes that a directory has in the top layer and lacks in the image."""
        tops = [stack[0][1] for stack in (self._enter(path), self._enter(path, 1)) if stack]
        names = [set(_xattr_names(_by_descriptor(directory), follow=True)) for directory in tops]
        return [name for name in names[0] - names[-1] if not HOST_XATTRS.match(name)] if names else []

    def set_mtime(self, path: bytes, nanoseconds: int) -> None:
        """Set the time of a file that has been written."""
        for file in self.open([path], os.O_WRONLY)[1]:
            os.utime(file, ns=(nanoseconds, nanoseconds))

    def remove(self, path: bytes) -> bool:
        """Delete an entry and all below it. Return False and do nothing if the image has an entry there."""
        parent, _slash, name = path.rpartition(b"/")
        stack = self._enter(parent)
        if not stack or stack[0][0] or next(self._copies(stack[1:], name), None):
            return False
        pending = [path]
        while pending:
            self.release()
            parent, _slash, name = pending[-1].rpartition(b"/")
            directory = (self._enter(parent) or [])[0][1]
            if not stat.S_ISDIR(os.lstat(name, dir_fd=directory).st_mode):
                os.unlink(name, dir_fd=directory)
            elif inner := self._remove_files_in(self._pin(directory, name, os.O_DIRECTORY)):
                pending += [pending[-1] + b"/" + each for each in inner]
                continue
            else:
                os.rmdir(name, dir_fd=directory)
            pending.pop()
        return True

    @staticmethod
    def _remove_files_in(directory: int) -> list[bytes]:
        """Delete all but the directories in a directory, and return their names."""
        os.fchdir(directory)
        kinds = {child.name: child.is_dir(follow_symlinks=False) for child in os.scandir(b".")}
        for name in (name for name, is_directory in kinds.items() if not is_directory):
            os.unlink(name)
        return [name for name, is_directory in kinds.items() if is_directory]

    def changes(self) -> tuple[bytes, bytes]:
        """Return the paths at which an overlay differs from its image, joined by NULs, and the kind of each."""
        found: dict[bytes, int] = {}
        pending = [b""]
        while pending:
            self.release()
            try:
                self._compare_directory(pending.pop(), found, pending)
            except OSError as error:
                _raise_unless_gone(error)
        for path in list(found):
            while (path := path.rpartition(b"/")[0]) and path not in found:
                found[path] = CHANGED
        return b"\0".join(found), bytes(found.values())

    def _compare_directory(self, path: bytes, found: dict[bytes, int], pending: list[bytes]) -> None:
        """Add the changes directly in one directory to `found`, and those to look at next to `pending`."""
        now, shipped = self._enter(path) or [], self._enter(path, 1) or []
        if len(now) == 1 and not now[0][0] and not shipped:
            # Nearly all of a large state is in such directories, whose entries are simply new.
            os.fchdir(now[0][1])
            for child in os.scandir(b"."):
                if child.is_dir(follow_symlinks=False):
                    pending.append(path + b"/" + child.name)
                elif not child.is_file(follow_symlinks=False) and not any(self._copies(now, child.name)):
                    continue
                found[path + b"/" + child.name] = ADDED
            return
        # Unless the directory was replaced or moved, the image's entries show through wherever the top layer has none.
        shows_image = _inodes([each for each in now if each[0]]) == _inodes(shipped)
        listed = [each for each in now if not each[0]] if shows_image else [*now, *shipped]
        for name in {name for _layer, directory in listed for name in os.listdir(_by_descriptor(directory))}:
            try:
                ours, theirs = list(self._copies(now, name)), list(self._copies(shipped, name))
                if ours and stat.S_ISDIR(ours[0][3].st_mode):
                    pending.append(path + b"/" + name)
                if bool(ours) != bool(theirs):
                    found[path + b"/" + name] = ADDED if ours else DELETED
                elif ours and self._differ(ours, theirs):
                    found[path + b"/" + name] = CHANGED
            except OSError as error:
                _raise_unless_gone(error)

    def _differ(self, ours: list[Copy], theirs: list[Copy]) -> bool:
        """Return whether an entry differs from the image's. A directory's time does not count."""
        statuses = []
        for _layer, directory, name, found in (ours[0], theirs[0]):
            os.fchdir(directory)
            status = _status(name, found)
            numbers = STATUS.unpack_from(status)[2 : 5 if stat.S_ISDIR(found.st_mode) else None]
            statuses.append((numbers, status[STATUS.size :]))
        if statuses[0] != statuses[1] or not stat.S_ISREG(ours[0][3].st_mode):
            return statuses[0] != statuses[1]
        places = (found[1:3] for found in (ours[-1], theirs[-1]))
        pins = [os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=place) for place, name in places]
        try:
            return not stat.S_ISREG(os.fstat(pins[0]).st_mode) or _contents_differ(*pins)
        finally:
            for pin in pins:
                os.close(pin)


def _inodes(stack: Stack) -> list[tuple[int, int]]:
    return [(layer, os.fstat(directory).st_ino) for layer, directory in stack]


def _contents_differ(ours: int, theirs: int) -> bool:
    with open(_by_descriptor(ours), "rb") as one, open(_by_descriptor(theirs), "rb") as other:
        while (block := one.read(_BLOCK_BYTES)) == other.read(_BLOCK_BYTES):
            if not block:
                return False
    return True


def send(channel: socket.socket, message: Any, files: list[int]) -> None:
    """Send one message, with open files if there are any."""
    body = marshal.dumps(message)
    head = LENGTH.pack(len(body))
    if files:
        socket.send_fds(channel, [head], files)
    channel.sendall(body if files else head + body)


def receive(channel: socket.socket) -> tuple[Any, list[int]]:
    """Return the next message and its files. Raise EOFError if the other side has gone."""
    head, files, flags, _address = socket.recv_fds(channel, LENGTH.size, 253)
    if flags & socket.MSG_CTRUNC:
        raise OSError(errno.EMFILE, "not all open files were passed on")
    if len(head) < LENGTH.size:
        raise EOFError
    body = bytearray(LENGTH.unpack(head)[0])
    rest = memoryview(body)
    while rest:
        if not (count := channel.recv_into(rest)):
            raise EOFError
        rest = rest[count:]
    return marshal.loads(body), files


def serve(channel: socket.socket) -> None:
    """Answer requests until the client hangs up. Each is a mount's directories, a method of `Tree`, and arguments."""
    with open("/proc/self/uid_map") as ranges:
        # In a user namespace, as of a rootless engine, an overlay has only the attributes that users may set.
        marks = "trusted.overlay." if ranges.read().split() == ["0", "0", "4294967295"] else "user.overlay."
    # An image can have over a hundred layers, in each of which a directory may be open.
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    trees: dict[tuple[bytes, ...], Tree] = {}
    while True:
        try:
            (layers, method, arguments), _files = receive(channel)
        except (EOFError, ConnectionError):
            return
        files: list[int] = []
        try:
            if layers not in trees:
                trees[layers] = Tree(list(layers), marks)
            answer = getattr(trees[layers], method)(*arguments)
            if method == "open":
                answer, files = answer
            send(channel, (0, answer), files)
        except OSError as error:
            is_gone = error.errno in _GONE and layers in trees
            send(channel, (0, None) if is_gone else (error.errno or errno.EIO, None), [])
        if layers in trees:
            trees[layers].release()


if __name__ == "__main__":
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(sys.argv[1])
        serve(connection)
