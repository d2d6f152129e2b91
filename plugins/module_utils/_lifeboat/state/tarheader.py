"""Read tar headers. Python's tarfile believes any size that a header claims, and passes over damage in silence."""

from __future__ import annotations

import re
import tarfile
from collections.abc import Callable

from ..core import limits
from ..core.paths import as_text

RECORD = tarfile.BLOCKSIZE
_END = bytes(RECORD)
_ENTRY_TYPES = frozenset((b"0", b"1", b"2", b"3", b"4", b"5", b"6"))
_GNU_NAMES = {tarfile.GNUTYPE_LONGNAME: "path", tarfile.GNUTYPE_LONGLINK: "linkpath"}
_DECIMAL = re.compile(r"[0-9]{1,19}")
_TIME = re.compile(r"(-?[0-9]{1,18})(?:\.([0-9]{0,30}))?")


def read_header(read: Callable[[int], bytes]) -> tuple[tarfile.TarInfo, int] | None:
    """The next header and the nanoseconds of its time, or None at the end mark. Raises ValueError."""
    extended: dict[str, str] = {}
    met: set[bytes] = set()
    while (block := read(RECORD)) != _END:
        if _number(block[148:156]) != sum(block) - sum(block[148:156]) + 256:
            raise ValueError("a header does not match its checksum")
        kind = block[156:157].replace(b"\0", tarfile.REGTYPE)
        if kind in _ENTRY_TYPES:
            return _header(block, kind, extended)
        if kind in met or (kind != tarfile.XHDTYPE and kind not in _GNU_NAMES):
            raise ValueError(f"a header of type {kind!r} is unknown or repeated")
        met.add(kind)
        size = _number(block[124:136])
        if not 0 <= size <= limits.HEADER_BYTES:
            raise limits.exceeded("a tar header", limits.HEADER_BYTES, "bytes")
        body = read(size + -size % RECORD)[:size]
        extended.update({_GNU_NAMES[kind]: _text(body)} if kind in _GNU_NAMES else _pax_records(body))
    if met:
        raise ValueError("it ends after half a header")
    return None


def _text(field: bytes) -> str:
    return as_text(field.partition(b"\0")[0])


def _number(field: bytes) -> int:
    if field[0] in (0x80, 0xFF):
        return int.from_bytes(field[1:] if field[0] == 0x80 else field, "big", signed=field[0] == 0xFF)
    digits = field.strip(b" \0") or b"0"
    if digits.strip(b"01234567"):
        raise ValueError("a header has a malformed number")
    return int(digits, 8)


def _pax_records(body: bytes) -> dict[str, str]:
    records, start = {}, 0
    while start < len(body):
        length = body[start : start + 9].partition(b" ")[0]
        end = start + int(length) if length.isdigit() else start
        key, equals, value = body[start + len(length) + 1 : end].partition(b"=")
        if not equals or end > len(body) or not value.endswith(b"\n") or key.startswith(b"GNU.sparse."):
            raise ValueError("an extended header is malformed, or describes a sparse file")
        records[as_text(key)], start = as_text(value[:-1]), end
    return records


def _header(block: bytes, kind: bytes, extended: dict[str, str]) -> tuple[tarfile.TarInfo, int]:
    def number(key: str, field: bytes) -> int:
        if key in extended and not _DECIMAL.fullmatch(extended[key]):
            raise ValueError(f"an extended header has a malformed {key}")
        return int(extended[key]) if key in extended else _number(field)

    prefix = _text(block[345:500]) if block[257:263] == b"ustar\0" else ""
    info = tarfile.TarInfo(extended.get("path") or (prefix and f"{prefix}/") + _text(block[:100]))
    info.type, info.mode, info.pax_headers = kind, _number(block[100:108]) & 0o7777, extended
    info.uid, info.gid = number("uid", block[108:116]), number("gid", block[116:124])
    info.size = number("size", block[124:136])
    if info.size < 0 or (info.size and kind != tarfile.REGTYPE):
        # Readers disagree on whether the bytes that follow are content or further entries.
        raise ValueError("an entry has an impossible size")
    info.linkname = extended.get("linkpath") or _text(block[157:257])
    if kind == tarfile.DIRTYPE:
        info.name = info.name.rstrip("/")
    elif kind in (tarfile.CHRTYPE, tarfile.BLKTYPE):
        info.devmajor, info.devminor = _number(block[329:337]), _number(block[337:345])
    if not (time := _TIME.fullmatch(extended.get("mtime") or str(_number(block[136:148])))):
        raise ValueError("an entry has a malformed time")
    info.mtime = int(time[1])
    return info, int((time[2] or "").ljust(9, "0")[:9])
