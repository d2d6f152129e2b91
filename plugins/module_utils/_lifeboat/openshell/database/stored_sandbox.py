"""Read the protobuf message in which a gateway stores a sandbox, and change its phase from Error to Stopped.

Hosts have no protobuf library, and the change is one byte, so the wire format is parsed here. Nothing is
re-encoded, which preserves the fields of later releases.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

_PHASES = ("Unspecified", "Provisioning", "Ready", "Error", "Deleting", "Unknown", "Stopping", "Stopped", "Starting")
_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
# Field numbers: of the sandbox, of its metadata, and of its status.
_METADATA, _STATUS = 1, 3
_ID, _NAME = 1, 2
_PHASE = 6


class _WireField(NamedTuple):
    number: int
    wire_type: int
    start: int
    end: int


@dataclass(frozen=True)
class StoredSandbox:
    """The identity and phase in a stored sandbox's message."""

    id: str
    name: str
    phase: str


def decode(payload: bytes) -> StoredSandbox:
    """Return a stored sandbox's identity and phase.

    Raise ValueError, which never quotes the payload, if it is invalid.
    """
    texts = (_last_field(payload, _METADATA, number, _DELIMITED) for number in (_ID, _NAME))
    sandbox_id, name = (payload[text.start : text.end].decode(errors="replace") for text in texts)
    phase, _end = _varint(payload, _last_field(payload, _STATUS, _PHASE, _VARINT).start, len(payload))
    if phase >= len(_PHASES):
        raise ValueError(f"it has the unknown phase {phase}")
    return StoredSandbox(sandbox_id, name, _PHASES[phase])


def as_stopped(payload: bytes) -> bytes:
    """Return the payload of a sandbox in Error with the phase Stopped, and every other byte as it was."""
    if (phase := decode(payload).phase) != "Error":
        raise ValueError(f"its phase is {phase}")
    edited = bytearray(payload)
    # A varint's low bits come first, and both numbers fit into them.
    edited[_last_field(payload, _STATUS, _PHASE, _VARINT).start] ^= _PHASES.index("Error") ^ _PHASES.index("Stopped")
    return bytes(edited)


def _last_field(payload: bytes, outer: int, inner: int, wire_type: int) -> _WireField:
    """Find a field of a nested message. Protobuf merges a message that occurs twice, and the last value wins."""
    messages = (field for field in _fields(payload, 0, len(payload)) if field[:2] == (outer, _DELIMITED))
    nested = (field for message in messages for field in _fields(payload, message.start, message.end))
    found = [field for field in nested if field[:2] == (inner, wire_type)]
    if not found:
        raise ValueError(f"it lacks field {outer}.{inner}")
    return found[-1]


def _fields(payload: bytes, at: int, end: int) -> Iterator[_WireField]:
    """Yield the number, type and position of each field in a range of the payload."""
    while at < end:
        key, start = _varint(payload, at, end)
        number, wire_type = divmod(key, 8)
        if wire_type == _VARINT:
            _value, at = _varint(payload, start, end)
        elif wire_type == _DELIMITED:
            size, start = _varint(payload, start, end)
            at = start + size
        elif wire_type in _FIXED_SIZES:
            at = start + _FIXED_SIZES[wire_type]
        else:
            raise ValueError(f"it has a field of the unknown wire type {wire_type}")
        if at > end or number == 0:
            raise ValueError("it is not a complete protobuf message")
        yield _WireField(number, wire_type, start, at)


def _varint(payload: bytes, start: int, end: int) -> tuple[int, int]:
    """Return the value of the varint at `start`, and the offset after it."""
    value = 0
    for count, byte in enumerate(payload[start : min(end, start + 10)]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, start + count + 1
    raise ValueError("it is not a complete protobuf message")
