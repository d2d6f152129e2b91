"""Parsing of the frames in which the engine sends a command's output."""

import io
import struct

import pytest
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.core.errors import Code, Failure
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.engine import exec_stream


def frame(stream, content):
    return struct.pack(">BxxxL", stream, len(content)) + content


FRAMES = frame(1, b"one ") + frame(2, b"oops ") + frame(1, b"") + frame(1, b"two")


@pytest.mark.parametrize(
    ("content", "end"),
    [(FRAMES, "two"), (FRAMES + b"\1\0", "two"), (FRAMES[:-1], "tw")],
    ids=["intact", "truncated-header", "truncated-content"],
)
def test_each_reader_gets_its_streams(content, end):
    assert exec_stream.read_output(io.BytesIO(content), "run it", 60) == (f"one {end}", "oops ")
    assert exec_stream.both_streams(content).decode() == f"one oops {end}"


def test_a_frame_over_the_limit_is_refused_by_its_header():
    with pytest.raises(Failure) as raised:
        exec_stream.read_output(io.BytesIO(struct.pack(">BxxxL", 1, 1 << 31)), "run it", 60)
    assert raised.value.code is Code.LIMIT_EXCEEDED
