"""Format the words and numbers that the table and the page share."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from ...module_utils._lifeboat.core.text import printable, without_colour
from .model import NEEDING_OPERATOR, is_unchecked
from .schema import OUTCOMES, Entry, parse_time

# Control characters, line breaks, and the marks that reverse the direction of text.
_INVISIBLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]+")


def plain(text: str) -> str:
    """Return text without colours, line breaks or control characters."""
    return text if text.isprintable() else printable(_INVISIBLE.sub(" ", without_colour(text)))


def counted(number: int, noun: str) -> str:
    """Return a number with its noun, in the singular or the plural."""
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('x') else 's'}"


def when(time: str, *, seconds: bool = False) -> str:
    """Format an ISO 8601 time in UTC."""
    return parse_time(time).strftime("%Y-%m-%d %H:%M:%S" if seconds else "%Y-%m-%d %H:%M UTC")


def size(number: float) -> str:
    """Format a number of bytes in binary units."""
    for unit in ("bytes", "KiB", "MiB", "GiB"):
        if number < 1024:
            return f"{number:.{0 if unit == 'bytes' else 1}f} {unit}"
        number /= 1024
    return f"{number:.1f} TiB"


def duration(seconds: float, *, round_up: bool = False) -> str:
    """Format a length of time in one unit."""
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * length:
            return counted(math.ceil(seconds / length) if round_up else int(seconds // length), unit)
    return counted(max(0, int(seconds)), "second")


def image(name: str | None, image_id: str | None = None) -> str:
    """Name an image, with the start of its ID if that is given. A name that is an ID is shortened."""
    short = (image_id or name or "").removeprefix("sha256:")[:12]
    if not name or name.startswith("sha256:"):
        return short
    return f"{name} ({short})" if image_id else name


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return rows of cells as lines in columns."""
    cells = [list(map(plain, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip() for row in cells]


def progress(under_way: Entry) -> str:
    """Describe the step that another run has reached."""
    since = f" since {when(under_way['since'], seconds=True)} UTC" if under_way["since"] else ""
    moved = f", {size(under_way['bytes'])} moved" if under_way["bytes"] else ""
    return f"{under_way['step'] or 'working'}{since}{moved}"


def verdict(report: Entry) -> str:
    """Return the report's headline."""
    hosts = report["summary"]["hosts"]
    total, needing = hosts["total"], sum(hosts[outcome] for outcome in NEEDING_OPERATOR)
    if needing:
        return f"{needing:,} of {counted(total, 'host')} {'needs' if needing == 1 else 'need'} an operator"
    if hosts["offline"] == total:
        return "No host was reached"
    if not report["summary"]["sandboxes"]["total"] and not hosts["planned"] + hosts["deferred"]:
        return "Nothing was checked"
    if waiting := hosts["planned"] + hosts["deferred"]:
        return f"{waiting:,} of {counted(total, 'host')} {'has' if waiting == 1 else 'have'} work waiting"
    return "No host that answered needs an operator" if hosts["offline"] else "No host needs an operator"


def tally(report: Entry) -> str:
    """List how many hosts have each outcome."""
    counts, unchecked = dict(report["summary"]["hosts"]), sum(map(is_unchecked, report["hosts"]))
    counts["healthy"] -= unchecked
    found = [f"{counts[outcome]:,} {outcome}" for outcome in OUTCOMES if counts[outcome]]
    return ", ".join([*found, *([f"{unchecked:,} with nothing to check"] if unchecked else [])])
