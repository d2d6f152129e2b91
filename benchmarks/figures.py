"""Format samples as the rows of a Markdown table."""

import statistics

HEADING = "| Work | Ours | Baseline | Ratio | Target | Verdict |\n|---|---|---|---|---|---|"


def shown(samples, unit="s"):
    """Format the median, the minimum and the maximum."""
    middle = statistics.median(samples)
    digits = 0 if unit == "MB" else 1 if middle >= 10 else 2
    spread = f" ({min(samples):.{digits}f} to {max(samples):.{digits}f})" if len(samples) > 1 else ""
    return f"{middle:.{digits}f} {unit}{spread}"


def compared(work, ours, baseline, most=None, unit="s"):
    """Return a row whose target is a ratio of at most `most`."""
    ratio = statistics.median(ours) / statistics.median(baseline)
    judged = f"{most:g} | {_verdict(ratio <= most)}" if most else " | "
    return f"| {work} | {shown(ours, unit)} | {shown(baseline, unit)} | {ratio:.2f} | {judged} |"


def at_most_longer(work, ours, baseline, seconds):
    """Return a row whose target is at most `seconds` more than the baseline."""
    more = statistics.median(ours) - statistics.median(baseline)
    return (
        f"| {work} | {shown(ours)} | {shown(baseline)} | {more:+.2f} s | +{seconds:g} s | {_verdict(more <= seconds)} |"
    )


def capped(work, samples, under, unit="MB"):
    """Return a row whose target is a limit on every sample."""
    return f"| {work} | {shown(samples, unit)} | | | {under} {unit} | {_verdict(max(samples) < under)} |"


def alone(work, samples):
    """Return a row that has no baseline."""
    return f"| {work} | {shown(samples)} | | | | |"


def not_run(work, why):
    return f"| {work} | | | | | Not run: {why} |"


def _verdict(is_met):
    return "Met" if is_met else "**Missed**"
