"""Choose the cases of a run, and their order. Every test function runs, and only its parameters are sampled.

`sweep` marks many cases of one kind, of which the seed chooses some. `full_size` marks the large case of a test that
also has a small one. With --everything, all of them run.
"""

import collections
import random
import subprocess

import pytest
from support.privileges import belongs_to_this_run

# The slowest tests start first, so that no worker is left to finish one alone.
_ORDER = (
    *("engine/crashes", "engine/hosts", "engine/playbooks", "engine/watch", "engine/two_containers", "engine/podman"),
    *("engine/openshell", "engine/modules", "engine/backups", "engine", ""),
)


def pytest_addoption(parser):
    parser.addoption("--everything", action="store_true", help="run every case of every sweep, and the full sizes")
    parser.addoption("--seed", type=int, help="chooses the cases of each sweep (default: from the commit's hash)")
    parser.addoption("--times", type=int, default=10, help="how often the machine tier repeats each event")


def pytest_configure(config):
    config.addinivalue_line(
        "markers",
        "sweep(share=1, covers=()): run `share` of the function's marked cases, and enough to cover every label",
    )
    config.addinivalue_line("markers", "full_size: run this case only with --everything")
    if hasattr(config, "workerinput"):
        config.option.seed = config.workerinput["seed"]
    elif config.option.seed is None:
        config.option.seed = seed_of_commit(config.rootpath)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    node.workerinput["seed"] = node.config.option.seed


def seed_of_commit(directory):
    """Return the first digits of HEAD's hash as a number, or 0 outside a repository."""
    # Under sudo the checkout is another user's, which git refuses by default.
    command = ["git", "-c", f"safe.directory={directory}", "-C", directory, "rev-parse", "HEAD"]
    try:
        return int(subprocess.run(command, capture_output=True, check=True).stdout[:7], 16)
    except (OSError, subprocess.CalledProcessError):
        return 0


def function_of(item):
    return item.nodeid.partition("[")[0]


def _sample(cases, seed):
    """Return the cases of one function's sweep that this seed runs."""
    shuffled = random.Random(f"{seed} {function_of(cases[0])}").sample(cases, len(cases))
    labels = {case: set(case.get_closest_marker("sweep").kwargs.get("covers", ())) for case in shuffled}
    uncovered, chosen = set().union(*labels.values()), []
    share = cases[0].get_closest_marker("sweep").kwargs.get("share", 1)
    while shuffled and (uncovered or len(chosen) < share):
        # The first of those that cover the most, so that few cases are needed.
        chosen.append(best := max(shuffled, key=lambda case: len(labels[case] & uncovered)))
        shuffled.remove(best)
        uncovered -= labels[best]
    return chosen


def default_selection(items, seed):
    """Return the items that run without --everything, in their given order."""
    chosen, sweeps = set(), collections.defaultdict(list)
    for item in items:
        if item.get_closest_marker("full_size"):
            continue
        if item.get_closest_marker("sweep"):
            sweeps[function_of(item)].append(item)
        else:
            chosen.add(item)
    for cases in sweeps.values():
        chosen.update(_sample(cases, seed))
    return [item for item in items if item in chosen]


def _rank(item):
    return next(rank for rank, directory in enumerate(_ORDER) if f"tests/{directory}" in item.nodeid or not directory)


COLLECTED = pytest.StashKey[list]()


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    config.stash[COLLECTED] = list(items)
    sampled = items if config.option.everything else default_selection(items, config.option.seed)
    selected = list(filter(belongs_to_this_run, sampled))
    config.hook.pytest_deselected(items=list(set(items) - set(selected)))
    items[:] = sorted(selected, key=_rank)


def pytest_sessionstart(session):
    # Not in pytest's own header, which --quiet hides.
    if reporter := session.config.pluginmanager.get_plugin("terminalreporter"):
        reporter.write_line(f"seed: {session.config.option.seed}")


def pytest_terminal_summary(terminalreporter, exitstatus, config):
    """Print the seed after a failure, and the counts of the tests that run many cases.

    Such a test counts each case in its properties, under a total and then under its parts.
    """
    reports = [report for outcome in ("passed", "failed") for report in terminalreporter.getreports(outcome)]
    counted = (value for report in reports for key, value in report.user_properties if key == "count")
    shown = None if config.option.everything else 1
    for word, count in sorted(collections.Counter(word for words in counted for word in words[:shown]).items()):
        terminalreporter.write_line(f"{count:6} cases passed: {word}")
    if exitstatus == pytest.ExitCode.TESTS_FAILED:
        terminalreporter.write_line(f"To run the same cases again, add --seed {config.option.seed}")
