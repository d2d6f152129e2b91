"""Lay out a part's entries as segments, and give each the hashes by which a later backup recognises it."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping, Sequence

from ...core import paths
from ...engine.view.status import STAMP_BYTES, has_rare_fields, is_socket, size_of
from ..files.entries import HardLinks, Link
from ..files.reading import Found
from ..format import segments
from ..format.manifest import Part


def lay_out(part: Part, statuses: Mapping[str, bytes]) -> Iterator[list[Found]]:
    """Yield the entries of each of a part's segments. There is one even if the part is empty."""
    found = _with_links(part, statuses)
    is_empty = True
    for group in segments.split(
        found, lambda each: (each[0], 0 if each[2] and each[2].is_in_tar else size_of(each[1]))
    ):
        is_empty = False
        yield list(group)
    if is_empty:
        yield []


def _with_links(part: Part, statuses: Mapping[str, bytes]) -> Iterator[Found]:
    links = HardLinks()
    read_from = part.top
    reads = {path for path, _deep in part.reads}
    for path, status in statuses.items():
        if path in reads:
            read_from = path
        if not is_socket(status):
            link = links.of(path, status, read_from) if has_rare_fields(status) else None
            if link and not link.is_in_tar and statuses[link.first_name] != status:
                # Its names were read at different moments, and no restore could make them one file.
                link = None
            # An archive can have a link to a name that has gone since.
            if link is None or link.first_name in statuses:
                yield path, status, link


def signatures(found: Sequence[Found]) -> tuple[str, str]:
    """Return a segment's `shape` and `stamps`."""
    links: list[tuple[str, Link]] = [(path, link) for path, _status, link in found if link]
    shape = hashlib.sha256(paths.as_bytes("\0".join([*(each[0] for each in found), ascii(links)])))
    shape.update(b"".join(len(status).to_bytes(4, "big") + status[STAMP_BYTES:] for _path, status, _link in found))
    stamps = shape.copy()
    stamps.update(b"".join(status[:STAMP_BYTES] for _path, status, _link in found))
    return shape.hexdigest(), stamps.hexdigest()
