"""Read and repack tar streams."""

import io
import tarfile

import pytest
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.core.errors import Failure
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.state.tar.tarstream import (
    in_large_blocks,
    read_entries,
)
from hypothesis import given, settings
from hypothesis import strategies as st

NAMES = st.binary(min_size=1, max_size=255).filter(lambda name: b"/" not in name and b"\0" not in name)
FILES = st.dictionaries(
    NAMES, st.tuples(st.binary(max_size=1100), st.integers(0, 0o7777), st.integers(0, 2**31)), max_size=5
)


def tar_of(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", encoding="utf-8") as tar:
        for name, (content, mode, owner) in files.items():
            entry = tarfile.TarInfo("top/" + name.decode(errors="surrogateescape"))
            entry.size, entry.mode, entry.uid = len(content), mode, owner
            tar.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def entries_of(archive, directory="/"):
    return read_entries(io.BytesIO(archive), directory, "the test's tar")


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(FILES)
def test_repacking_keeps_names_contents_modes_and_owners(files):
    pieces = (piece for entry in entries_of(tar_of(files), "/srv") for piece in entry.packed(lambda path: path[1:]))
    with tarfile.open(fileobj=io.BytesIO(b"".join(in_large_blocks(pieces))), encoding="utf-8") as tar:
        found = {
            entry.name.encode(errors="surrogateescape"): (tar.extractfile(entry).read(), entry.mode, entry.uid)
            for entry in tar
        }
    assert found == {b"srv/top/" + name: details for name, details in files.items()}


@pytest.mark.parametrize("length", [0, 100, 512, 600, 1024, 1100, 1536, 2048, 2100])
def test_a_stream_that_is_truncated_anywhere_is_an_error(length):
    archive = tar_of({b"a": (b"x" * 200, 0o644, 0), b"b": (b"y" * 200, 0o644, 0)})
    with pytest.raises(Failure, match="cut short"):
        list(entries_of(archive[:length]))
