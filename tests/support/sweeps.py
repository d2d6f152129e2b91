"""What does not fit every run. A seeded share of it runs by default.

`long` is for a test that is written by hand and is slow, and may be the only one of what it covers: --long adds it.
`sweep` is for many cases of one kind, or for a test at full scale: only --everything adds those.
"""

import collections
import random

import pytest


def pytest_addoption(parser):
    parser.addoption("--everything", action="store_true", help="run every case of every sweep")
    parser.addoption("--long", action="store_true", help="run every long test")
    parser.addoption("--seed", type=int, default=0, help="chooses the share of each sweep that runs")


def pytest_configure(config):
    config.addinivalue_line("markers", "sweep(group, share): only `share` of the group's cases run by default")
    config.addinivalue_line("markers", "long(share=0): without --long, only `share` of the test's cases run")


def _ration_of(item, option):
    """Its group, and how many of that group run. None if it runs in any case."""
    sweep, long = item.get_closest_marker("sweep"), item.get_closest_marker("long")
    if sweep and long:
        raise pytest.UsageError(f"{item.nodeid} is marked both sweep and long")
    if sweep and not option.everything:
        return sweep.args[0], sweep.kwargs["share"]
    if long and not (option.long or option.everything):
        return item.nodeid.partition("[")[0], long.kwargs.get("share", 0)
    return None


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    groups = collections.defaultdict(list)
    for item in items:
        if ration := _ration_of(item, config.option):
            groups[ration].append(item)
    left_out = set()
    for (group, share), cases in groups.items():
        random.Random(f"{config.option.seed} {group}").shuffle(cases)
        left_out.update(cases[share:])
    config.hook.pytest_deselected(items=[item for item in items if item in left_out])
    items[:] = [item for item in items if item not in left_out]


def pytest_terminal_summary(terminalreporter):
    """A test that runs many cases counts them in its properties, each under a total and then its parts."""
    reports = [report for outcome in ("passed", "failed") for report in terminalreporter.getreports(outcome)]
    counted = (value for report in reports for key, value in report.user_properties if key == "count")
    shown = None if terminalreporter.config.option.everything else 1
    for word, count in sorted(collections.Counter(word for words in counted for word in words[:shown]).items()):
        terminalreporter.write_line(f"{count:6} cases passed: {word}")
