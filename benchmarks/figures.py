"""Samples, and the rows of the table that they make."""

import statistics

HEADING = "| Work | Ours | Baseline | Ratio | Target | Verdict |\n|---|---|---|---|---|---|"


def shown(samples, unit="s"):
    """The median, and the least and the most."""
    middle = statistics.median(samples)
    digits = 0 if unit == "MB" else 1 if middle >= 10 else 2
    spread = f" ({min(samples):.{digits}f} to {max(samples):.{digits}f})" if len(samples) > 1 else ""
    return f"{middle:.{digits}f} {unit}{spread}"


def compared(work, ours, baseline, most=None):
    ratio = statistics.median(ours) / statistics.median(baseline)
    judged = f"{most:g} | {_verdict(ratio <= most)}" if most else " | "
    return f"| {work} | {shown(ours)} | {shown(baseline)} | {ratio:.2f} | {judged} |"


def at_most_longer(work, ours, baseline, seconds):
    more = statistics.median(ours) - statistics.median(baseline)
    return (
        f"| {work} | {shown(ours)} | {shown(baseline)} | {more:+.2f} s | +{seconds:g} s | {_verdict(more <= seconds)} |"
    )


def capped(work, megabytes, under):
    return f"| {work} | {shown(megabytes, 'MB')} | | | {under} MB | {_verdict(max(megabytes) < under)} |"


def alone(work, samples):
    return f"| {work} | {shown(samples)} | | | | |"


def not_run(work, why):
    return f"| {work} | | | | | Not run: {why} |"


def _verdict(is_met):
    return "Met" if is_met else "**Missed**"
