"""One run over up to 24 SSH hosts in every condition. With LIFEBOAT_KEEP_REPORT=DIR, its report is kept there."""

import functools
import os
import re
import shutil

import pytest
from support.containers.images import build_image, sandbox_image
from support.containers.plain import docker, inspect
from support.containers.private_engine import PrivateEngine
from support.hosts.fleet import SPARK, STATION, by_name, codes, open_fleet, outcomes, remembers
from support.openshell.steps import forward
from support.scenes import MEMORY, lose_agent, recalled, remember

pytestmark = pytest.mark.needs_root

# Each host's sandbox, its condition, and the outcome that it must have.
HOSTS = {
    "design-01": ("moodboard", "healthy", "healthy"),
    "design-02": ("asset-index", "crashed", "repaired"),
    "design-03": ("copy-review", "healthy", "healthy"),
    "dgx-spark-01": ("eval-runner", "healthy", "healthy"),
    "dgx-station-01": ("research-agent", "crashed", "repaired"),
    "dgx-station-02": ("model-triage", "healthy", "healthy"),
    "eng-01": ("code-review", "agent runs", "healthy"),
    "eng-02": ("build-watcher", "agent lost", "repaired"),
    "eng-03": ("release-notes", "healthy", "healthy"),
    "eng-04": ("test-triage", "hopeless", "rolled_back"),
    "eng-05": ("docs-search", "wedged", "repaired"),
    "eng-06": ("oncall-digest", "healthy", "healthy"),
    "finance-01": ("invoice-reader", "engine down", "needs_operator"),
    "finance-02": ("expense-check", "healthy", "healthy"),
    "laptop-01": ("travel-planner", "asleep", "offline"),
    "laptop-02": ("meeting-notes", "crashed", "repaired"),
    "laptop-03": ("inbox-sorter", "asleep", "offline"),
    "laptop-04": ("reading-list", "healthy", "healthy"),
    "laptop-05": ("field-reports", "asleep", "offline"),
    "sales-01": ("lead-research", "healthy", "healthy"),
    "sales-02": ("quote-drafts", "removed", "needs_operator"),
    "support-01": ("helpdesk", "agent lost", "repaired"),
    "support-02": ("ticket-router", "healthy", "healthy"),
    "support-03": ("faq-writer", "wedged", "repaired"),
}
# One host of each outcome, an OpenShell sandbox, and the Station, which must come last.
FEW = ("dgx-station-01", "eng-02", "eng-03", "eng-04", "laptop-01", "sales-02")
CODES = {"engine down": "engine-unreachable", "removed": "sandbox-not-found", "asleep": "host-offline"}


@pytest.fixture
def engine(monkeypatch):
    """Start a private engine, since on a shared one these names could be taken."""
    engine = PrivateEngine()
    monkeypatch.setenv("DOCKER_HOST", engine.url)
    yield engine.client
    engine.close()


def populate(fleet, engine, wanted):
    """Return, for each host that must end up working, a check that its agent remembers."""
    agent_image, checks = "agent:1.0", {}
    sandbox_image(engine, agent_image, august=True)
    for name, (sandbox_name, condition, outcome) in wanted.items():
        model = {"dgx-station": {"model": STATION}, "dgx-spark": {"model": SPARK}}.get(name[:-3], {})
        host = fleet.add(name, **model)
        if condition.startswith("agent"):
            checks[name] = add_agent(host, engine, sandbox_name, agent_image, is_lost=condition == "agent lost")
        elif condition in CODES:
            host.sandboxes.append({"name": sandbox_name})
        else:
            # Without a back-off, every run tries a failed repair again.
            waits = {"backoff": {"delay": 3600}} if outcome == "rolled_back" else {}
            checks[name] = functools.partial(remembers, host.container(sandbox_name, condition, **waits))
        if condition == "asleep":
            host.sleep()
        elif condition == "engine down":
            host.inside.sh("umount /run/docker.sock")
    return checks


def add_agent(host, engine, name, image, is_lost):
    sandbox = host.openshell_sandbox(engine, name, image, started=not is_lost)
    with host.inside.network():
        if is_lost:
            lose_agent(sandbox)
        else:
            remember(sandbox.containers()[0])
            forward(sandbox)

    def check():
        with host.inside.network():
            return recalled(sandbox.port) == MEMORY

    return check


def starts():
    """Return when each container last started."""
    return {key: inspect(key)["State"]["StartedAt"] for key in docker("ps", "--all", "--quiet", "--no-trunc").split()}


@pytest.mark.parametrize("names", [FEW, pytest.param(HOSTS, marks=pytest.mark.full_size)], ids=len)
def test_a_mixed_fleet_gets_the_right_report_and_a_second_run_changes_nothing(engine, names):
    wanted = {name: HOSTS[name] for name in names}
    build_image(engine, "workload:1.0")
    with open_fleet("workload:1.0") as fleet:
        checks, before = populate(fleet, engine, wanted), starts()
        run, report = fleet.play("recover", lifeboat_failure_budget=3)
        if kept := os.environ.get("LIFEBOAT_KEEP_REPORT"):
            shutil.copytree(fleet.directory / "reports", kept, dirs_exist_ok=True)
        expected = {name: outcome for name, (_sandbox, _condition, outcome) in wanted.items()}
        assert run.returncode == 2, run.stdout
        assert outcomes(report) == expected, run.stdout
        assert report["runs"][0]["halted"] is None, run.stdout
        hosts, after = by_name(report), starts()
        for name, (_sandbox, condition, outcome) in wanted.items():
            if condition in CODES:
                assert set(codes(hosts[name])) == {CODES[condition]}
            elif outcome == "healthy":
                key = hosts[name]["sandboxes"][0]["container_id"]
                assert hosts[name]["batch"] is None
                assert after[key] == before[key]
        batches = {name: host["batch"] for name, host in hosts.items() if host["batch"]}
        order = sorted(batches, key=batches.get)
        assert batches[order[0]] < batches[order[1]]
        assert order[-1] == "dgx-station-01"
        assert batches[order[-2]] < batches[order[-1]]
        assert [name for name, remembered in checks.items() if not remembered()] == []

        run, report = fleet.play("recover", lifeboat_failure_budget=3)
        settled = {"repaired": "healthy", "rolled_back": "deferred"}
        assert outcomes(report) == {name: settled.get(outcome, outcome) for name, outcome in expected.items()}
        assert set(re.findall(r" changed=(\d+)", run.stdout)) == {"0"}
        assert starts() == after
