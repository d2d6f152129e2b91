"""Read and write tar streams as entries with absolute paths, one at a time, in constant memory."""

from __future__ import annotations

import hashlib
import os
import posixpath
import sys
import tarfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import IO

from ...core.errors import Code, Failure
from ...core.io.background import Background
from . import holes, item
from .item import NO_XATTRS, Item
from .tarheader import RECORD, read_header, write_header

BLOCK_SIZE = 1 << 20
END_OF_ARCHIVE = bytes(2 * RECORD)
CUT_SHORT = "cut-short"
_XATTR = "SCHILY.xattr."
_TYPES = {
    tarfile.REGTYPE: item.FILE,
    tarfile.DIRTYPE: item.DIRECTORY,
    tarfile.SYMTYPE: item.SYMLINK,
    tarfile.LNKTYPE: item.HARDLINK,
    tarfile.FIFOTYPE: item.FIFO,
    tarfile.CHRTYPE: item.CHARACTER_DEVICE,
    tarfile.BLKTYPE: item.BLOCK_DEVICE,
}
_TAR_TYPES = {kind: tar_type for tar_type, kind in _TYPES.items()}


@dataclass
class Entry:
    """One entry of a tar stream. Read `blocks` before the next entry.

    A hard link's `info.linkname` is absolute, like `path`.
    """

    path: str
    info: tarfile.TarInfo
    blocks: Iterable[bytes]
    nanoseconds: int
    # Keyed by their names in the file system, without the PAX prefix.
    xattrs: Mapping[str, str]
    # What a view showed, as in Item.
    seen: bool = False
    seen_xattrs: Mapping[str, str] | None = None
    linked_to: str = ""
    # Once the content is read: its checksum, and how much of it can be left as holes.
    sha256: str = ""
    zeros: int = 0
    is_sparse: bool = False
    # Where the content begins in the tar that it is read from.
    offset: int = 0
    # Its status in a view, if any change to the content will change that.
    reliable_status: bytes = b""

    @classmethod
    def of(cls, saved: Item) -> Entry:
        """Return the entry for an item that has no content."""
        info = tarfile.TarInfo()
        info.type = _TAR_TYPES[saved.type]
        info.mode, info.uid, info.gid, info.linkname = saved.mode, saved.uid, saved.gid, saved.target
        info.mtime, nanoseconds = divmod(saved.mtime_ns, 10**9)
        info.devmajor, info.devminor = saved.device or (0, 0)
        return cls(saved.path, info, (), nanoseconds, saved.all_xattrs)

    @property
    def mtime_ns(self) -> int:
        return int(self.info.mtime) * 10**9 + self.nanoseconds

    def content(self) -> Iterator[bytes]:
        """Yield the content, and set `sha256` and `zeros` from it."""
        checksum = hashlib.sha256()
        in_hole = False
        hashed = _hashed_in_background if self.info.size > 4 * BLOCK_SIZE else _hashed
        for block in hashed(self.blocks, checksum.update):
            if len(block) >= holes.GRAIN:
                for is_zero in holes.zero_grains(block):
                    if is_zero:
                        self.zeros += holes.GRAIN if in_hole else holes.GRAIN - holes.EDGES
                    in_hole = is_zero
            yield block
        self.sha256 = checksum.hexdigest()

    def packed(self, name_of: Callable[[str], str], *, hashing: bool = False) -> Iterator[bytes]:
        """Yield the entry's header, content and padding. `name_of` turns a path into its name in the tar."""
        info = self.info
        link = info.linkname
        info.name = name_of(self.path)
        info.pax_headers = {}
        if self.xattrs or self.seen_xattrs:
            xattrs = {**self.xattrs, **(self.seen_xattrs or {})}
            info.pax_headers = {_XATTR + key: xattrs[key] for key in sorted(xattrs)}
        if self.nanoseconds:
            info.pax_headers["mtime"] = f"{info.mtime}.{self.nanoseconds:09d}"
        if info.islnk():
            info.linkname = name_of(link)
        header = write_header(info)
        info.linkname = link
        yield header
        yield from self.content() if hashing else self.blocks
        if info.size % RECORD:
            yield bytes(-info.size % RECORD)

    def item(self) -> Item:
        """Return the entry's Item. This consumes the content, unless `sha256` is already known."""
        info = self.info
        kind = _TYPES[info.type]
        if kind == item.FILE and not self.sha256:
            for _block in self.content():
                pass
        return Item(
            self.path,
            kind,
            info.mode,
            info.uid,
            info.gid,
            info.size,
            self.sha256 if kind == item.FILE else "",
            info.linkname if kind in (item.SYMLINK, item.HARDLINK) else "",
            (info.devmajor, info.devminor) if kind in (item.CHARACTER_DEVICE, item.BLOCK_DEVICE) else (),
            self.xattrs,
            self.mtime_ns,
            self.seen,
            self.seen_xattrs or NO_XATTRS,
            self.linked_to,
            self.zeros if self.is_sparse else 0,
        )

    def become_link_to(self, path: str) -> None:
        """Turn this entry into a hard link to `path`."""
        self.info.type = tarfile.LNKTYPE
        self.info.linkname = path
        self.info.size = 0
        self.blocks = ()


def _hashed(blocks: Iterable[bytes], update: Callable[[bytes], None]) -> Iterator[bytes]:
    for block in blocks:
        update(block)
        yield block


def _hashed_in_background(blocks: Iterable[bytes], update: Callable[[bytes], None]) -> Iterator[bytes]:
    """Yield the blocks while another thread hashes them.

    The engine stalls whenever nobody reads, since its socket buffers only a fifth of a block.
    """
    with Background() as background:
        yield from _hashed(blocks, partial(background.do, update))
        background.catch_up()


class _TarReader:
    """A tar stream and the position in it."""

    def __init__(self, stream: IO[bytes], length: int | None, subject: str, code: Code) -> None:
        self._stream = stream
        # None if the stream cannot seek.
        self._length = length
        self._subject = subject
        self._code = code
        self._position = 0

    def malformed(self, why: object, reason: str = "") -> Failure:
        return Failure(self._code, f"the archive of {self._subject} is cut short or malformed: {why}", reason=reason)

    def read(self, size: int) -> bytes:
        """Return exactly `size` bytes, or raise."""
        block = self._stream.read(size)
        if len(block) < size:
            raise self.malformed("it ends too soon", CUT_SHORT if self._position else "")
        self._position += size
        return block

    def blocks_until(self, end: int) -> Iterator[bytes]:
        while self._position < end:
            yield self.read(min(end - self._position, BLOCK_SIZE))

    def skip_to(self, end: int) -> None:
        """Advance to the offset `end`, by seeking if possible."""
        if self._length is not None and self._position < end <= self._length:
            self._position = self._stream.seek(end)
        for _block in self.blocks_until(end):
            pass

    def entries(self, directory: str) -> Iterator[Entry]:
        """Yield each entry, skipping whatever the caller left unread of the one before."""
        above = posixpath.join(directory, "")
        while True:
            try:
                header = read_header(self.read)
            except ValueError as error:
                raise self.malformed(error) from error
            if header is None:
                return
            info, nanoseconds = header
            if info.islnk():
                info.linkname = posixpath.join(directory, info.linkname)
            xattrs = _xattrs_in(info.pax_headers) if len(info.pax_headers) > bool(nanoseconds) else NO_XATTRS
            end = self._position + info.size
            # Interned, because the index and the engine's list of changes hold the same paths.
            path = sys.intern(info.name if info.name.startswith("/") else above + info.name)
            yield Entry(path, info, self.blocks_until(end), nanoseconds, xattrs, offset=self._position)
            padded_end = end + -end % RECORD
            if self._position != padded_end:
                self.skip_to(padded_end)


def _xattrs_in(extended: Mapping[str, str]) -> Mapping[str, str]:
    return {key[len(_XATTR) :]: text for key, text in extended.items() if key.startswith(_XATTR)} or NO_XATTRS


def blocks_at(descriptor: int, start: int, size: int) -> Iterator[bytes]:
    """Yield `size` bytes of an open file. If it has shrunk, zeros take the place of what is missing."""
    for done in range(0, size, BLOCK_SIZE):
        wanted = min(BLOCK_SIZE, size - done)
        yield os.pread(descriptor, wanted, start + done).ljust(wanted, b"\0")


def read_entries(
    stream: IO[bytes], directory: str, subject: str, code: Code = Code.BACKUP_INCOMPLETE
) -> Iterator[Entry]:
    """Yield the entries of a tar whose names are relative to `directory`. Damage raises a Failure with `code`."""
    length = None
    if stream.seekable():
        length = stream.seek(0, os.SEEK_END)
        stream.seek(0)
    return _TarReader(stream, length, subject, code).entries(directory)


def in_large_blocks(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Join the pieces of entries into a complete tar, in blocks that are worth a system call."""
    gathered: list[bytes] = []
    size = 0
    for piece in pieces:
        gathered.append(piece)
        if (size := size + len(piece)) >= BLOCK_SIZE:
            yield b"".join(gathered)
            gathered = []
            size = 0
    yield b"".join([*gathered, END_OF_ARCHIVE])
