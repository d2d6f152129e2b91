"""Describe one entry of a backup, and convert it to and from a line of an index."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from ...core import paths
from ...core.parsing import typed

# These values are stored in the index.
FILE, DIRECTORY, SYMLINK, HARDLINK, FIFO = "file", "folder", "symlink", "hardlink", "fifo"
CHARACTER_DEVICE, BLOCK_DEVICE = "character-device", "block-device"
CAPABILITY = "security.capability"
ACCESS_ACL, DEFAULT_ACL = "system.posix_acl_access", "system.posix_acl_default"
NO_XATTRS: Mapping[str, str] = MappingProxyType({})

# Overlay's own attributes would redirect a directory to another, so they are never written.
_CARRIED_XATTR = re.compile(
    r"security\.(?:capability|ima)|system\.posix_acl_(?:access|default)|user\.(?!overlay\.)[^=\0\ud800-\udfff]+"
)
_COMMON_KEYS = frozenset(("path", "type", "mode", "uid", "gid"))
_REQUIRED = {
    FILE: _COMMON_KEYS | {"size", "sha256"},
    DIRECTORY: _COMMON_KEYS,
    FIFO: _COMMON_KEYS,
    SYMLINK: _COMMON_KEYS | {"target"},
    HARDLINK: _COMMON_KEYS | {"target"},
    CHARACTER_DEVICE: _COMMON_KEYS | {"device"},
    BLOCK_DEVICE: _COMMON_KEYS | {"device"},
}
_OPTIONAL = frozenset(("xattrs", "mtime_ns", "seen", "seen_xattrs", "linked_to", "holes"))
_NOT_IN_DIGEST = re.compile(rb',"mtime_ns":-?\d+(?:,"seen":true)?(?:,"holes":\d+)?}\n')
_SHA256 = re.compile("[0-9a-f]{64}")

# The fast paths: the JSON encoder's output for a bare file, and a line of one with valid values and no escapes.
_BARE_FILE = '{"gid":%d,"mode":%d,"path":%s,"sha256":"%s","size":%d,"type":"file","uid":%d}'
_BARE_LINE = re.compile(
    rb'\{"gid":(0|[1-9]\d{0,8}),"mode":(0|[1-9]\d{0,3}),"path":"(/[ !#-\[\]-~]+)","sha256":"([0-9a-f]{64})",'
    rb'"size":(0|[1-9]\d{0,17}),"type":"file","uid":(0|[1-9]\d{0,8}),"mtime_ns":(0|[1-9]\d{0,18})(,"seen":true)?\}\n'
)


def without_times(lines: bytes) -> bytes:
    """Return lines that `Item.line` made, less the keys that are not part of the digest."""
    return _NOT_IN_DIGEST.sub(b"}\n", lines)


def can_carry(xattr: str) -> bool:
    """Return whether an extended attribute of this name is saved and restored."""
    return bool(_CARRIED_XATTR.fullmatch(xattr))


def may_hide_an_acl(mode: int) -> bool:
    """Return whether writing this mode without the file's ACL, if it has one, could give its group more access.

    The group bits of a file with an ACL are the most that the ACL grants to anyone. Without the ACL they become the
    group's own. That gives the group nothing only if all other users have those permissions too.
    """
    return bool(mode >> 3 & ~mode & 0o7)


class Item(NamedTuple):
    """The metadata and checksum of one entry. The field names are the keys of an index line."""

    path: str
    type: str
    mode: int
    uid: int
    gid: int
    size: int = 0
    sha256: str = ""
    target: str = ""
    device: tuple[int, ...] = ()
    xattrs: Mapping[str, str] = NO_XATTRS
    mtime_ns: int = 0
    # Whether a direct view showed the entry. Only then are the next three, and the fraction of a second, known.
    seen: bool = False
    seen_xattrs: Mapping[str, str] = NO_XATTRS
    # An earlier file of the part, of which this is a hard link that the engine's archive would not show as one.
    linked_to: str = ""
    # For a sparse file, how many of its bytes need no disk space.
    holes: int = 0

    @property
    def all_xattrs(self) -> Mapping[str, str]:
        return {**self.xattrs, **self.seen_xattrs} if self.seen_xattrs else self.xattrs

    @property
    def first_name(self) -> str:
        """Return the earlier entry that this is a hard link to, or ""."""
        return self.target if self.type == HARDLINK else self.linked_to

    @property
    def is_bare_file(self) -> bool:
        """Return whether this is a file with no attributes, links or holes. Most are, so they get fast paths."""
        return self.type == FILE and not (self.xattrs or self.seen_xattrs or self.linked_to or self.holes)

    @property
    def can_keep_holes(self) -> bool:
        """Return whether it is sparse and can be filled once it exists. A write would clear any privileges."""
        return bool(self.holes) and not (self.mode & 0o6000 or CAPABILITY in self.xattrs)

    def matches(self, other: Item) -> bool:
        """Return whether both are equal, ignoring times and whatever is unknown for either."""
        if self[:9] != other[:9]:
            return False
        if self.type == HARDLINK:
            return True
        if self.seen and other.seen:
            return (self.all_xattrs, self.linked_to) == (other.all_xattrs, other.linked_to)
        fuller, other = (self, other) if self.seen else (other, self)
        return fuller.xattrs.items() <= other.xattrs.items() <= fuller.all_xattrs.items()

    def has_same_mtime(self, other: Item) -> bool:
        """Return whether the modification times are equal, to the precision that is known for both."""
        unit = 1 if self.seen and other.seen else 10**9
        return self.mtime_ns // unit == other.mtime_ns // unit

    def _state(self) -> dict[str, Any]:
        required = _REQUIRED[self.type]
        record = {key: value for key, value in zip(self._fields, self) if key in required}
        for key in ("xattrs", "seen_xattrs", "linked_to"):
            if value := getattr(self, key):
                record[key] = value
        return record

    def line(self) -> bytes:
        """Return the line for the index. It ends with the keys that the digest omits."""
        if self.is_bare_file:
            values = self.gid, self.mode, _ENCODE(self.path), self.sha256, self.size, self.uid
            state = (_BARE_FILE % values).encode()
        else:
            state = _ENCODE(self._state()).encode()
        seen = b',"seen":true' if self.seen else b""
        holes = b',"holes":%d' % self.holes if self.holes else b""
        return b'%s,"mtime_ns":%d%s%s}\n' % (state[:-1], self.mtime_ns, seen, holes)

    @classmethod
    def from_line(cls, line: bytes) -> Item:
        """Parse a line of an index, or raise ValueError.

        The validation is written by hand because `typed.load` is too slow for a million lines.
        """
        if (
            (bare := _BARE_LINE.fullmatch(line))
            and paths.is_canonical(path := bare[3].decode())
            and int(bare[2]) <= 0o7777
        ):
            gid, mode, _path, checksum, size, uid, time, seen = bare.groups()
            values = int(mode), int(uid), int(gid), int(size), checksum.decode()
            return cls(path, FILE, *values, mtime_ns=int(time), seen=bool(seen))
        record = typed.parse(line)
        kind = record.get("type") if isinstance(record, dict) else None
        if not isinstance(kind, str) or record.keys() - _OPTIONAL != _REQUIRED.get(kind):
            raise ValueError("it lacks a key, or has an unknown key or type")
        for key, value in record.items():
            if not _IS_VALID[key](value):
                raise ValueError(f"its {key} is not valid")
        return cls(**{**record, "device": tuple(record["device"])}) if "device" in record else cls(**record)


def _number(least: int, most: int) -> Any:
    return lambda value: typed.is_int(value) and least <= value <= most


def _is_target(value: Any) -> bool:
    return isinstance(value, str) and 0 < len(value) < 4096 and "\0" not in value


def _are_xattrs(value: Any) -> bool:
    return isinstance(value, dict) and all(can_carry(key) and isinstance(text, str) for key, text in value.items())


_ENCODE = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode
_IS_VALID = {
    "path": lambda value: isinstance(value, str) and value != "/" and paths.is_canonical(value),
    "type": lambda _value: True,
    "mode": _number(0, 0o7777),
    "uid": _number(0, 2**32 - 2),
    "gid": _number(0, 2**32 - 2),
    "size": _number(0, 2**63 - 1),
    "sha256": lambda value: isinstance(value, str) and _SHA256.fullmatch(value),
    "target": _is_target,
    "device": lambda value: isinstance(value, list) and len(value) == 2 and all(map(_number(0, 2**21 - 1), value)),
    "xattrs": _are_xattrs,
    "mtime_ns": typed.is_int,
    "seen": lambda value: isinstance(value, bool),
    "seen_xattrs": _are_xattrs,
    "linked_to": _is_target,
    "holes": _number(0, 2**63 - 1),
}
