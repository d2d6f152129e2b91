"""Render a report as one self-contained HTML page."""

from __future__ import annotations

import base64
import hashlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from . import wording
from .advice import NO_OPTIONS, Invocation
from .incidents import timeline_of
from .merging import time_of
from .model import NEEDING_OPERATOR
from .rows import Row, rows
from .schema import OUTCOMES, Entry, parse_time

_LABELS = {
    "needs_operator": "Needs operator",
    "rolled_back": "Rolled back",
    **{outcome: outcome.capitalize() for outcome in OUTCOMES if "_" not in outcome},
}
# Each tile counts the rows of these outcomes. The first two are what the headline counts hosts by.
_TILES = {
    "needs_operator": ("Need an operator", NEEDING_OPERATOR),
    "planned": ("Work waiting", ("planned", "deferred")),
    **{outcome: (_LABELS[outcome], (outcome,)) for outcome in ("offline", "repaired", "stopped", "healthy")},
    "unchecked": ("Nothing to check", ()),
}


def _tile_of(row: Row) -> str:
    return (
        "unchecked"
        if row.is_unchecked
        else next(tile for tile, (_label, outcomes) in _TILES.items() if row.outcome in outcomes)
    )


def _tiles(all_rows: list[Row]) -> Iterator[tuple[str, str, int, int]]:
    """Yield each tile's name and label, and how many rows and hosts it stands for."""
    for tile, (label, _outcomes) in _TILES.items():
        hosts = [row.host["name"] for row in all_rows if _tile_of(row) == tile]
        yield tile, label, len(hosts), len(set(hosts))


def render(report: Entry, invocation: Invocation = NO_OPTIONS) -> str:
    """Return the page's HTML."""
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, finalize=_shown, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(
        when=wording.when, progress=wording.progress, counted=wording.counted, age=_age, prose=_prose, tile=_tile_of
    )
    style = _asset("page.css")
    script = _asset("page.js")
    all_rows = rows(report, invocation)
    return environment.from_string(re.sub(r"\n +", "\n", _asset("page.html.j2"))).render(
        report=report,
        rows=all_rows,
        first_row={row.host["name"]: index for index, row in reversed(list(enumerate(all_rows)))},
        tiles=list(_tiles(all_rows)),
        past=timeline_of(report, all_rows),
        verdict=wording.verdict(report),
        labels=_LABELS,
        rank={outcome: rank for rank, outcome in enumerate(OUTCOMES)},
        style=Markup(style),
        script=Markup(script),
        # Even if some text were to get through as markup, it could neither run nor load anything.
        policy=f"default-src 'none'; img-src data:; style-src {_digest(style)}; script-src {_digest(script)}",
    )


def _asset(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


def _digest(source: str) -> str:
    """Return the hash by which the content security policy allows an inline style or script."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _shown(value: Any) -> Any:
    """Prepare a template's value for output: text loses its control characters, and None is empty."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return wording.plain(value)
    return "" if value is None else value


def _prose(text: str) -> Markup:
    """Return a hint as HTML, with what is between backticks as code."""
    pieces = enumerate(re.split(r"`([^`]+)`", wording.plain(text)))
    return Markup().join(Markup("<code>{}</code>").format(piece) if index % 2 else piece for index, piece in pieces)


def _age(time: str, run: Entry) -> tuple[int, str]:
    """Return how old something was at the time of a run, in seconds and in words."""
    seconds = max(0, int((time_of(run) - parse_time(time)).total_seconds()))
    return seconds, f"{wording.duration(seconds)} ago"
