"""Read and write tar headers.

Python's tarfile trusts any size that a header claims, silently ignores damage, and takes longer to write a
header than the engine takes to send a small file.
"""

from __future__ import annotations

import re
import struct
import tarfile
import zlib
from collections.abc import Callable
from functools import lru_cache

from ...core import limits
from ...core.paths import as_text

RECORD = tarfile.BLOCKSIZE
_END = bytes(RECORD)
_ENTRY_TYPES = frozenset((b"0", b"1", b"2", b"3", b"4", b"5", b"6"))
_GNU_NAMES = {tarfile.GNUTYPE_LONGNAME: "path", tarfile.GNUTYPE_LONGLINK: "linkpath"}
# Name, mode, uid, gid, size, time, checksum, type, link, magic, the two device numbers, and the name's prefix.
_FIELDS = struct.Struct("100s8s8s8s12s12s8sc100s8s64x8s8s155s12x")
_MAGIC = tarfile.POSIX_MAGIC
_NO_CHECKSUM = b" " * 8
_NAME_BYTES = 100
# The smallest numbers that do not fit the octal fields.
_SHORT_NUMBERS, _LONG_NUMBERS = 8**7, 8**11
_DECIMAL = re.compile(r"[0-9]{1,19}")
_TIME = re.compile(r"(-?[0-9]{1,18})(?:\.([0-9]{0,30}))?")


def read_header(read: Callable[[int], bytes]) -> tuple[tarfile.TarInfo, int] | None:
    """Return the next header and the nanoseconds of its time, or None at the end marker.

    Raise ValueError if it is malformed.
    """
    extended: dict[str, str] = {}
    seen_kinds: set[bytes] = set()
    while (block := read(RECORD)) != _END:
        fields = _FIELDS.unpack(block)
        if _number(fields[6]) != _sum(block) - sum(fields[6]) + 256:
            raise ValueError("a header does not match its checksum")
        kind = fields[7] if fields[7] != b"\0" else tarfile.REGTYPE
        if kind in _ENTRY_TYPES:
            return _header(fields, kind, extended)
        if kind in seen_kinds or (kind != tarfile.XHDTYPE and kind not in _GNU_NAMES):
            raise ValueError(f"a header of type {kind!r} is unknown or repeated")
        seen_kinds.add(kind)
        size = _number(fields[4])
        if not 0 <= size <= limits.HEADER_BYTES:
            raise limits.exceeded("a tar header", limits.HEADER_BYTES, "bytes")
        body = read(size + -size % RECORD)[:size]
        extended.update({_GNU_NAMES[kind]: _text(body)} if kind in _GNU_NAMES else _pax_records(body))
    if seen_kinds:
        raise ValueError("it ends after half a header")
    return None


def _sum(block: bytes) -> int:
    """Return the sum of a header's bytes. For up to 256 bytes, the low half of Adler-32 is that sum plus one."""
    return (zlib.adler32(block[:256]) & 0xFFFF) + (zlib.adler32(block[256:]) & 0xFFFF) - 2


def _text(field: bytes) -> str:
    return as_text(field.partition(b"\0")[0]) if field[0] else ""


@lru_cache(maxsize=4096)
def _number(field: bytes) -> int:
    if field[0] in (0x80, 0xFF):
        return int.from_bytes(field[1:] if field[0] == 0x80 else field, "big", signed=field[0] == 0xFF)
    digits = field.strip(b" \0") or b"0"
    if digits.strip(b"01234567"):
        raise ValueError("a header has a malformed number")
    return int(digits, 8)


def _pax_records(body: bytes) -> dict[str, str]:
    records = {}
    start = 0
    while start < len(body):
        length = body[start : start + 9].partition(b" ")[0]
        end = start + int(length) if length.isdigit() else start
        key, equals, value = body[start + len(length) + 1 : end].partition(b"=")
        if not equals or end > len(body) or not value.endswith(b"\n") or key.startswith(b"GNU.sparse."):
            raise ValueError("an extended header is malformed, or describes a sparse file")
        records[as_text(key)] = as_text(value[:-1])
        start = end
    return records


def _header(fields: tuple[bytes, ...], kind: bytes, extended: dict[str, str]) -> tuple[tarfile.TarInfo, int]:
    name, mode, uid, gid, size, mtime, _checksum, _kind, link, magic, major, minor, prefix = fields
    name_prefix = f"{_text(prefix)}/" if prefix[0] and magic.startswith(b"ustar\0") else ""
    info = tarfile.TarInfo(extended.get("path") or name_prefix + _text(name))
    info.type = kind
    info.mode = _number(mode) & 0o7777
    info.pax_headers = extended
    info.uid = _decimal(extended, "uid") if "uid" in extended else _number(uid)
    info.gid = _decimal(extended, "gid") if "gid" in extended else _number(gid)
    info.size = _decimal(extended, "size") if "size" in extended else _number(size)
    if info.size < 0 or (info.size and kind != tarfile.REGTYPE):
        # Readers disagree on whether the bytes that follow are content or further entries.
        raise ValueError("an entry has an impossible size")
    info.linkname = extended.get("linkpath") or _text(link)
    if kind == tarfile.DIRTYPE:
        info.name = info.name.rstrip("/")
    elif kind in (tarfile.CHRTYPE, tarfile.BLKTYPE):
        info.devmajor, info.devminor = _number(major), _number(minor)
    info.mtime, nanoseconds = _time(extended.get("mtime") or str(_number(mtime)))
    return info, nanoseconds


def _decimal(extended: dict[str, str], key: str) -> int:
    if not _DECIMAL.fullmatch(extended[key]):
        raise ValueError(f"an extended header has a malformed {key}")
    return int(extended[key])


@lru_cache(maxsize=256)
def _time(text: str) -> tuple[int, int]:
    if not (time := _TIME.fullmatch(text)):
        raise ValueError("an entry has a malformed time")
    return int(time[1]), int((time[2] or "").ljust(9, "0")[:9])


def write_header(info: tarfile.TarInfo) -> bytes:
    """Return the bytes that tarfile would write. Only ordinary files take the fast path."""
    extended = info.pax_headers
    name = info.name
    mtime = info.mtime
    fits = 0 <= info.uid < _SHORT_NUMBERS and 0 <= info.gid < _SHORT_NUMBERS and 0 <= info.size < _LONG_NUMBERS
    is_bare = not (info.linkname or info.uname or info.gname) and len(extended) == ("mtime" in extended)
    mtime_fits = isinstance(mtime, int) and 0 <= mtime < _LONG_NUMBERS
    if not (info.type == tarfile.REGTYPE and fits and is_bare and mtime_fits and name.isascii()):
        return info.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")
    header = _block(name.encode(), info.type, info.size, info.mode & 0o7777, info.uid, info.gid, int(mtime))
    records = _pax_record("mtime", extended["mtime"]) if extended else b""
    if len(name) > _NAME_BYTES:
        records += _pax_record("path", name)
    return b"".join((_pax_block(len(records)), records, bytes(-len(records) % RECORD), header)) if records else header


def _block(name: bytes, kind: bytes, size: int, mode: int = 0, uid: int = 0, gid: int = 0, mtime: int = 0) -> bytes:
    numbers = b"%07o" % mode, b"%07o" % uid, b"%07o" % gid, b"%011o" % size, b"%011o" % mtime
    block = _FIELDS.pack(name, *numbers, _NO_CHECKSUM, kind, b"", _MAGIC, b"", b"", b"")
    return b"%s%06o\0%s" % (block[:148], _sum(block), block[155:])


@lru_cache(maxsize=256)
def _pax_block(size: int) -> bytes:
    return _block(b"././@PaxHeader", tarfile.XHDTYPE, size)


def _pax_record(key: str, value: str) -> bytes:
    """Encode a PAX record. It begins with its own length, which includes the digits of that length."""
    rest = f" {key}={value}\n".encode()
    return b"%d%s" % (len(rest) + len(str(len(rest) + len(str(len(rest))))), rest)
