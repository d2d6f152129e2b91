"""The fast paths for ordinary files give the same results as the general code."""

import json
import tarfile

from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.state.tar.index import Index
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.state.tar.item import Item, without_times
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.state.tar.tarheader import write_header
from hypothesis import given, settings
from hypothesis import strategies as st

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)


def around(*edges):
    return st.sampled_from([edge + step for edge in edges for step in (-1, 0, 1) if edge + step >= 0])


LONG_NAMES = st.builds(lambda length: "n" * length, around(88, 91, 100, 989, 992))
NAMES = st.text('ab "\\\n\x7fé\udcff', min_size=1, max_size=4) | LONG_NAMES
IDS = around(0, 8**7, 10**9, 2**32 - 3)


@seeded
@given(NAMES, IDS, IDS, around(0, 8**11), around(0, 8**11) | st.just(-5), st.sampled_from([{}, {"mtime": "1.5"}]))
def test_a_header_is_the_one_that_tarfile_writes(name, uid, gid, size, mtime, extended):
    info = tarfile.TarInfo(name)
    info.uid, info.gid, info.size, info.mtime, info.mode, info.pax_headers = uid, gid, size, mtime, 0o4751, extended
    assert write_header(info) == info.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")


@seeded
@given(NAMES, IDS, IDS, around(0, 10**18), around(0, 2**63) | st.just(-5), st.booleans())
def test_a_file_survives_a_round_trip_through_its_line_and_the_index(name, uid, gid, size, mtime, seen):
    item = Item(f"/top/{name}", "file", 0o7777, uid, gid, size, "0a" * 32, mtime_ns=mtime, seen=seen)
    state = without_times(line := item.line())
    record = {key: getattr(item, key) for key in ("path", "type", "mode", "uid", "gid", "size", "sha256")}
    # The digests of earlier releases depend on exactly these bytes.
    assert state.decode() == json.dumps(record, sort_keys=True, separators=(",", ":")) + "\n"
    index = Index()
    index.add(Item.from_line(line))
    assert dict(index) == {item.path: item}
