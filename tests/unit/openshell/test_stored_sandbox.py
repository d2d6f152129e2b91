"""The edit that a revive makes, checked against the protos of the official `openshell` package."""

from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.openshell.database import stored_sandbox
from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st
from support.openshell.protos import Sandbox, phase_name, phase_number, sandbox_message

SEEDED = settings(max_examples=100, derandomize=True, deadline=None, database=None)
ERROR, STOPPED = phase_number("Error"), phase_number("Stopped")
# Text that reads as a status with the phase Error, for an edit that searches instead of parsing.
TEXTS = st.text(max_size=150) | st.just("\x1a\x02\x30\x03")
SCALARS = {
    Field.CPPTYPE_BOOL: st.booleans(),
    Field.CPPTYPE_DOUBLE: st.floats(allow_nan=False),
    Field.CPPTYPE_ENUM: st.integers(0, 1),
    Field.CPPTYPE_INT32: st.integers(-(2**31), 2**31 - 1),
    Field.CPPTYPE_INT64: st.integers(-(2**63), 2**63 - 1),
    Field.CPPTYPE_STRING: TEXTS,
    Field.CPPTYPE_UINT32: st.integers(0, 2**32 - 1),
    Field.CPPTYPE_UINT64: st.integers(0, 2**64 - 1),
}
# Fields 1000 and 1001 in each wire type, as a later release may add them.
UNKNOWN = st.lists(
    st.sampled_from(
        [b"\xc0\x3e\x03", b"\xc9\x3e" + b"\x30\x03" * 4, b"\xc2\x3e\x02\x30\x03", b"\xcd\x3e\x30\x03\x30\x03"]
    ),
    max_size=3,
).map(b"".join)


def scalar(draw, field):
    return draw(st.binary(max_size=20) if field.type == Field.TYPE_BYTES else SCALARS[field.cpp_type])


def fill(draw, message, depth=3):
    if not depth:
        return
    for field in draw(st.lists(st.sampled_from([*message.DESCRIPTOR.fields]), max_size=5)):
        held, kind = getattr(message, field.name), field.message_type
        if kind and kind.GetOptions().map_entry:
            key, value = scalar(draw, kind.fields_by_name["key"]), kind.fields_by_name["value"]
            if value.message_type:
                fill(draw, held[key], depth - 1)
            else:
                held[key] = scalar(draw, value)
        elif kind and kind.fields:
            fill(draw, held.add() if field.is_repeated else held, depth - 1)
        elif field.is_repeated and not kind:
            held.append(scalar(draw, field))
        elif not kind:
            setattr(message, field.name, scalar(draw, field))


@st.composite
def payloads(draw, phases):
    """Draw a payload of concatenated messages. Protobuf reads them as one, and the last value of a field wins."""
    parts = []
    for _part in range(draw(st.integers(1, 2))):
        message = sandbox_message(draw(UNKNOWN))
        for part in (message.metadata, message.spec, message.status):
            fill(draw, part)
            part.MergeFromString(draw(UNKNOWN))
        message.metadata.id, message.metadata.name = str(draw(st.uuids())), draw(TEXTS) or "name"
        message.status.phase = draw(st.integers(1, 8))
        parts.append(message)
    parts[-1].status.phase = draw(phases)
    trailer = Sandbox(status={"sandbox_name": draw(TEXTS)}) if draw(st.booleans()) else Sandbox()
    return b"".join(part.SerializeToString() for part in [*parts, trailer])


@SEEDED
@given(payloads(st.just(ERROR)))
def test_the_edit_changes_the_phase_and_nothing_else(payload):
    edited, expected = stored_sandbox.as_stopped(payload), sandbox_message(payload)
    assert expected.status.phase == ERROR
    expected.status.phase = STOPPED
    assert sandbox_message(edited).SerializeToString(deterministic=True) == expected.SerializeToString(
        deterministic=True
    )
    assert len(edited) == len(payload)
    assert sum(old != new for old, new in zip(payload, edited)) == 1


@SEEDED
@given(payloads(st.integers(1, 8)))
def test_a_record_is_read_as_protobuf_reads_it(payload):
    message, stored = sandbox_message(payload), stored_sandbox.decode(payload)
    expected = message.metadata.id, message.metadata.name, phase_name(message.status.phase)
    assert (stored.id, stored.name, stored.phase) == expected


@SEEDED
@given(payloads(st.integers(1, 8)), st.data())
def test_a_damaged_record_or_one_in_another_phase_is_refused_or_edited_correctly(payload, data):
    offset = data.draw(st.integers(0, len(payload)))
    damaged = payload[:offset] + data.draw(st.binary(max_size=3)) + payload[offset + data.draw(st.integers(0, 300)) :]
    try:
        edited = stored_sandbox.as_stopped(damaged)
    except ValueError:
        return
    try:
        before = sandbox_message(damaged)
    except DecodeError:
        # The damage lies in a part that the edit does not look into, and the gateway would not list such a record.
        return
    assert before.status.phase == ERROR
    assert sandbox_message(edited).status.phase == STOPPED
