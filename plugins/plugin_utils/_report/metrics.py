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
    "host_sandboxes": "How many sandboxes the run looked at.",
    "sandbox_healthy": "1 if every layer was proven, else 0.",
    "sandbox_outcome": "1 for the outcome of the sandbox, 0 for the others.",
    "sandbox_repairs_total": "Repairs that were attempted, by result.",
    "sandbox_last_backup_timestamp_seconds": "When the newest good backup was made, or 0 if there is none.",
    "sandbox_last_backup_check_timestamp_seconds": "When a good backup last held the current state, or 0 for never.",
    "sandbox_last_upload_timestamp_seconds": "When a backup was last sent to restic, or 0 for never.",
    "sandbox_last_drill_timestamp_seconds": "When a backup last passed a drill, or 0 for never.",
    "sandbox_backup_failing": "1 if the last attempt at this step of its backups failed, else 0.",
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
    yield "host_sandboxes", {}, len(host["sandboxes"])
    for sandbox in host["sandboxes"]:
        labels = {"sandbox": sandbox["name"], "user": sandbox["user"] or "", "gateway": sandbox["gateway"] or ""}
        if sandbox["workspace"] not in (None, "default"):
            labels["workspace"] = sandbox["workspace"]
        yield "sandbox_healthy", labels, int(bool(sandbox["healthy"]))
        yield from _one_of("sandbox_outcome", labels, sandbox["outcome"])
        if sandbox["repairs"]:
            for result in ("succeeded", "failed"):
                yield "sandbox_repairs_total", {**labels, "result": result}, sandbox["repairs"][result]
        made = sandbox["last_backup"] and parse_time(sandbox["last_backup"]["created"]).timestamp()
        yield "sandbox_last_backup_timestamp_seconds", labels, int(made or 0)
        if backups := sandbox.get("backups"):
            yield from _of_backups(backups, labels)


def _of_backups(backups: Entry, labels: dict[str, str]) -> Iterator[Sample]:
    for key, name in (("checked", "backup_check"), ("sent", "upload"), ("drilled", "drill")):
        seconds = backups[key] and parse_time(backups[key]).timestamp()
        yield f"sandbox_last_{name}_timestamp_seconds", labels, int(seconds or 0)
    codes = {fault["code"] for fault in backups["faults"]}
    for step in ("backup", "upload", "drill"):
        yield "sandbox_backup_failing", {**labels, "step": step}, int(f"{step}-failing" in codes)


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
