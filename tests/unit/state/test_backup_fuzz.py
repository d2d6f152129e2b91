"""Reading a backup with any content must end in a coded refusal, or in entries within its declared paths."""

import io
import json
import os
import tarfile
import tempfile
from pathlib import Path

from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.core.errors import Code, Failure
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.state.format.reader import Backup
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.storage import forgery
from support.storage.forgery import changes, directories, entry, tree

FUZZ = settings(derandomize=True, database=None, deadline=None, max_examples=int(os.environ.get("LIFEBOAT_FUZZ", 40)))
REFUSALS = (Code.BACKUP_CORRUPT, Code.LIMIT_EXCEEDED, Code.FORMAT_UNSUPPORTED)
PARTS = [
    changes("parents", *directories("/srv")),
    changes("outside", *directories("/etc"), deleted=["/etc/motd"], restored=False),
    tree(
        "/srv/app",
        entry("/srv/app/" + "long" * 40, xattrs={"user.a": "b"}),
        entry("/srv/app/file", mtime_ns=1, seen=True),
        entry("/srv/app/hard", "hardlink", target="/srv/app/file"),
        entry("/srv/app/soft", "symlink", target="/etc"),
    ),
]
WORDS = ["", "/", "..", "/etc", "/srv", "/srv/app/..", "\ud800", "/\udcff", "\0", "[z-a]", "layer", "folder", "carry"]
KEYS = ["format", "path", "target", "device", "xattrs", "seen_xattrs", "linked_to", "odd_folders", "excludes", "gaps"]
SCALARS = st.one_of(st.none(), st.booleans(), st.integers(), st.floats(), st.sampled_from(WORDS), st.text(max_size=5))
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=2)
)
EDITS = st.lists(st.tuples(st.integers(0, 999), st.none() | st.sampled_from(KEYS), VALUES), min_size=1, max_size=2)
NOISE = st.binary(max_size=12) | st.sampled_from([b"\xff" * 12, b"\x80" + b"\x7f" * 11, b"7" * 11, b"-1", b"x", b"L"])
SPLICES = st.lists(st.tuples(st.integers(0, 6000), NOISE), min_size=1, max_size=3)


def is_accepted_after(name, damage):
    """Pass one file of a valid backup through `damage`, read the backup, and return whether it was accepted."""
    with tempfile.TemporaryDirectory() as scratch:
        directory = forgery.write(Path(scratch, forgery.ID), PARTS, {"paths": ["/srv/app"], "scratch": []})
        (directory / name).write_bytes(damage((directory / name).read_bytes()))
        backup = Backup(directory if name == "SHA256SUMS" else forgery.sign(directory))
        try:
            json.dumps(backup.describe())
            backup.verify()
            backup.verify_deep()
        except Failure as failure:
            if failure.code not in REFUSALS:
                raise
            return False
        for part in backup.manifest.parts:
            if part.restored:
                check_writes_only_declared_paths(backup, part)
        return True


def check_writes_only_declared_paths(backup, part):
    scope = backup.manifest.scope
    packed = b"".join(piece for each in backup.entries(part) for piece in each.packed(lambda path: path[1:]))
    with tarfile.open(fileobj=io.BytesIO(packed + bytes(1024))) as sent:
        if not scope.paths or scope.outside_changes == "carry":
            return
        for info in sent:
            path = Path("/", info.name)
            assert ".." not in path.parts
            is_inside = any(path.is_relative_to(top) for top in scope.paths)
            is_parent = info.isdir() and any(path in Path(top).parents for top in scope.paths)
            assert is_inside or is_parent, path


def slots(value):
    """Yield (container, key) for every value nested in a JSON document."""
    if not isinstance(value, (list, dict)):
        return
    keys = range(len(value)) if isinstance(value, list) else value
    for key in keys:
        yield value, key
        yield from slots(value[key])


def edited(document, edits):
    for number, new_key, value in edits:
        places = list(slots(document))
        holder, key = places[number % len(places)]
        holder[new_key if new_key and isinstance(holder, dict) else key] = value
    return document


def spliced(content, splices):
    content = bytearray(content)
    for position, noise in splices:
        position %= len(content)
        content[position : position + len(noise)] = noise
    return content


def with_valid_header_sums(tar):
    for start in range(0, len(tar) - 511, 512):
        if tar[start + 257 : start + 262] == b"ustar":
            tar[start + 148 : start + 156] = b" " * 8
            tar[start + 148 : start + 155] = b"%06o\0" % sum(tar[start : start + 512])
    return tar


def test_an_undamaged_backup_is_accepted():
    assert is_accepted_after("manifest.json", bytes)


@FUZZ
@given(EDITS)
def test_an_edited_manifest_is_refused_or_safe(edits):
    is_accepted_after("manifest.json", lambda text: json.dumps(edited(json.loads(text), edits)).encode())


@FUZZ
@given(EDITS)
def test_an_edited_index_is_refused_or_safe(edits):
    def damage(text):
        return "".join(
            json.dumps(line) + "\n" for line in edited([*map(json.loads, text.splitlines())], edits)
        ).encode()

    is_accepted_after("tree-1.index.jsonl", damage)


@FUZZ
@given(SPLICES)
@example([(136, b"\x80" + b"\x7f" * 11)])
def test_a_damaged_tar_is_refused_or_safe(splices):
    is_accepted_after("tree-1.tar", lambda tar: with_valid_header_sums(spliced(tar, splices)))


@FUZZ
@given(st.sampled_from(["SHA256SUMS", "manifest.json", "tree-1.index.jsonl"]), SPLICES)
@example("manifest.json", [(0, b"[" * 100_000)])
@example("tree-1.index.jsonl", [(0, b"[" * 100_000)])
def test_random_bytes_in_a_text_file_are_refused_or_safe(name, splices):
    is_accepted_after(name, lambda text: spliced(text, splices))
