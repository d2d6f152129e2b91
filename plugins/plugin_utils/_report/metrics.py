"""Render a host's entry in Prometheus's text format."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime

from .model import outcome_of_parts
from .schema import OUTCOMES, Entry, parse_time
from .wording import plain

_HELP = {
    "run_timestamp_seconds": "When the run that wrote this file looked at the host.",
    "host_outcome": "1 for the worst outcome on the host, 0 for the others.",
    "host_problems": "Faults of no one sandbox, which may have hidden some.",
    "sandbox_healthy": "1 if every layer was proven, else 0.",
    "sandbox_outcome": "1 for the outcome of the sandbox, 0 for the others.",
    "sandbox_repairs_total": "Repairs that were attempted, by result.",
    "sandbox_last_backup_timestamp_seconds": "When the newest good backup was made, or 0 if there is none.",
}
Sample = tuple[str, dict[str, str], float]


def render(host: Entry, time: datetime, source: str) -> str:
    """Return the text of a .prom file. The label `source` tells the series of several files on one host apart."""
    # A collector drops the whole file if a series is there twice.
    series: dict[str, dict[str, float]] = {name: {} for name in _HELP}
    for name, labels, value in _samples(host, time):
        series[name].setdefault(_labels({"source": source, **labels}), value)
    return "".join(f"{line}\n" for name, values in series.items() if values for line in _family(name, values))


def _samples(host: Entry, time: datetime) -> Iterator[Sample]:
    """Yield the name, labels and value of each sample."""
    yield "run_timestamp_seconds", {}, int(time.timestamp())
    yield from _one_of("host_outcome", {}, host["outcome"] or outcome_of_parts(host))
    yield "host_problems", {}, len(host["problems"])
    for sandbox in host["sandboxes"]:
        labels = {"sandbox": sandbox["name"], "user": sandbox["user"] or "", "gateway": sandbox["gateway"] or ""}
        yield "sandbox_healthy", labels, int(bool(sandbox["healthy"]))
        yield from _one_of("sandbox_outcome", labels, sandbox["outcome"])
        if sandbox["repairs"]:
            for result in ("succeeded", "failed"):
                yield "sandbox_repairs_total", {**labels, "result": result}, sandbox["repairs"][result]
        made = sandbox["last_backup"] and parse_time(sandbox["last_backup"]["created"]).timestamp()
        yield "sandbox_last_backup_timestamp_seconds", labels, int(made or 0)


def _one_of(name: str, labels: dict[str, str], chosen: str) -> Iterator[Sample]:
    """Return a sample for each outcome, which is 1 for the chosen one and 0 for the others."""
    return ((name, {**labels, "outcome": outcome}, int(outcome == chosen)) for outcome in OUTCOMES)


def _labels(labels: dict[str, str]) -> str:
    escaped = {key: plain(value).replace("\\", "\\\\").replace('"', '\\"') for key, value in labels.items()}
    return "{" + ",".join(f'{key}="{value}"' for key, value in escaped.items()) + "}"


def _family(name: str, values: dict[str, float]) -> Iterator[str]:
    """Yield the lines of one metric."""
    yield f"# HELP lifeboat_{name} {_HELP[name]}"
    yield f"# TYPE lifeboat_{name} {'counter' if name.endswith('_total') else 'gauge'}"
    yield from (f"lifeboat_{name}{labels} {value}" for labels, value in values.items())
