"""Tar streams as entries with absolute paths, one at a time, in constant memory."""

from __future__ import annotations

import hashlib
import posixpath
import tarfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Any, cast

from ..core.errors import Code, Failure

BLOCK_SIZE = 1 << 20
END_OF_ARCHIVE = bytes(1024)
FOLDER = "folder"
_TYPES = {
    tarfile.DIRTYPE: FOLDER,
    tarfile.SYMTYPE: "symlink",
    tarfile.LNKTYPE: "hardlink",
    tarfile.FIFOTYPE: "fifo",
    tarfile.CHRTYPE: "character-device",
    tarfile.BLKTYPE: "block-device",
}


class _ForwardOnly:
    """Lets tarfile's faster seeking mode walk a stream, and remembers how the stream ended."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._position = 0
        self.last_read = b""

    def tell(self) -> int:
        return self._position

    def read(self, size: int) -> bytes:
        self.last_read = self._stream.read(size)
        self._position += len(self.last_read)
        return self.last_read

    def seek(self, position: int) -> None:
        while self._position < position and self.read(min(position - self._position, BLOCK_SIZE)):
            pass

    def blocks(self, size: int, subject: str) -> Iterator[bytes]:
        while size > 0:
            block = self.read(min(size, BLOCK_SIZE))
            if not block:
                raise _cut_short(subject)
            size -= len(block)
            yield block


def _cut_short(subject: str) -> Failure:
    return Failure(Code.BACKUP_INCOMPLETE, f"the archive of {subject} is cut short or malformed")


@dataclass
class Entry:
    """A hard link's `info.linkname` is absolute, like `path`. `blocks` must be read before the next entry."""

    path: str
    info: tarfile.TarInfo
    blocks: Iterable[bytes]

    @property
    def type(self) -> str:
        return _TYPES.get(self.info.type, "file")

    def packed(self, name_of: Callable[[str], str], content: hashlib._Hash | None = None) -> Iterator[bytes]:
        """The entry's bytes in a tar that spells paths with `name_of`."""
        info, link = self.info, self.info.linkname
        info.name, info.uname, info.gname = name_of(self.path), "", ""
        info.pax_headers = self._xattrs()
        if info.islnk():
            info.linkname = name_of(link)
        header = info.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")
        info.linkname = link
        yield header
        for block in self.blocks:
            if content:
                content.update(block)
            yield block
        if info.isreg() and info.size % tarfile.BLOCKSIZE:
            yield bytes(-info.size % tarfile.BLOCKSIZE)

    def _xattrs(self) -> dict[str, str]:
        return {key: value for key, value in sorted(self.info.pax_headers.items()) if key.startswith("SCHILY.xattr.")}

    def record(self, content: hashlib._Hash | None = None) -> dict[str, Any]:
        """All that a restore must reproduce. Without `content`, this reads the blocks."""
        info = self.info
        record = {"path": self.path, "type": self.type, "mode": info.mode & 0o7777, "uid": info.uid, "gid": info.gid}
        if info.isreg():
            if content is None:
                content = hashlib.sha256()
                for block in self.blocks:
                    content.update(block)
            record.update(size=info.size, sha256=content.hexdigest())
        elif info.issym() or info.islnk():
            record["target"] = info.linkname
        elif info.ischr() or info.isblk():
            record["device"] = [info.devmajor, info.devminor]
        return {**record, "xattrs": xattrs} if (xattrs := self._xattrs()) else record


def read_entries(stream: IO[bytes], folder: str, subject: str) -> Iterator[Entry]:
    """The entries of a tar whose names are relative to `folder`."""
    source = _ForwardOnly(stream)
    try:
        tar = tarfile.TarFile(fileobj=cast(IO[bytes], source), encoding="utf-8", errors="surrogateescape")
        # Older Pythons raise an error when asked for the first entry of an empty archive.
        is_empty = tar.offset == 0
        while not is_empty and (info := tar.next()):
            cast(Any, tar).members.clear()
            if info.islnk():
                info.linkname = posixpath.join(folder, info.linkname)
            blocks = source.blocks(info.size if info.isreg() else 0, subject)
            yield Entry(posixpath.join(folder, info.name), info, blocks)
    except tarfile.TarError as error:
        raise _cut_short(subject) from error
    # tarfile takes a stream that stops between two entries for a whole one.
    if source.last_read != bytes(tarfile.BLOCKSIZE):
        raise _cut_short(subject)


def in_large_blocks(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """A whole tar from the pieces of its entries, in blocks worth a system call."""
    gathered = bytearray()
    for piece in pieces:
        gathered += piece
        if len(gathered) >= BLOCK_SIZE:
            yield bytes(gathered)
            gathered.clear()
    yield bytes(gathered) + END_OF_ARCHIVE
