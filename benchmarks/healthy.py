"""The check that finds nothing wrong, beside a ping."""

import contextlib
import json
import os
import resource
import shutil

from support import collection
from support.fleet import open_fleet, outcomes
from support.images import live_binaries
from support.steps import forward

from benchmarks.figures import alone, compared, not_run
from benchmarks.keepalive import NEEDS_OPENSHELL, real_gateway, where
from benchmarks.workloads import Shape, workload

_FORKS = 16


def _check(bench, count, **options):
    result, figures = bench.module("sandbox_recover", **options)
    assert [sandbox["outcome"] for sandbox in result["sandboxes"]] == ["healthy"] * count, result
    return figures


def plain_host(bench):
    def ours():
        return _check(bench, 1, name=box.name, health=box.health)

    def first():
        shutil.rmtree(bench.home)
        collection.forget_bytecode()
        return ours()

    with workload(bench, Shape(200)) as box:
        warm, ping = bench.in_turns(15, ours, bench.ping)
        yield compared("Healthy host, one plain container", warm["total"], ping["total"], 2)
        cold, ping = bench.in_turns(5, first, bench.ping)
        yield compared("The same, at the first run after an install", cold["total"], ping["total"])


@contextlib.contextmanager
def _healthy_sandboxes(bench, count):
    with real_gateway(bench) as (gateway, image), contextlib.ExitStack() as cleanup:
        for _ in range(count):
            cleanup.callback(collection.forget, name := f"bench-{os.urandom(4).hex()}")
            forward(gateway.create_sandbox(name, image, started=True))
        yield lambda: _check(bench, count, **where(gateway))


def sandboxes(bench):
    work = "Healthy host, ten OpenShell sandboxes"
    if not live_binaries():
        yield not_run(work, NEEDS_OPENSHELL)
        return
    with _healthy_sandboxes(bench, 10) as check_ten, _healthy_sandboxes(bench, 1) as check_one:
        ten, one, ping = bench.in_turns(15, check_ten, check_one, bench.ping)
    yield compared(work, ten["total"], ping["total"], 4)
    yield compared("Ten sandboxes, beside one", ten["total"], one["total"], 11)


def fleet(bench):
    def play(playbook, count):
        limit = ",".join(list(hosts.hosts)[:count])
        before = _processor_seconds()
        figures = bench.run(["ansible-playbook", "-i", inventory, "--forks", _FORKS, "--limit", limit, playbook])
        return {**figures, "controller": (_processor_seconds() - before)}

    def recover(count):
        figures = play("lifeboat.recovery.recover", count)
        report = json.loads((hosts.folder / "reports/report.json").read_text())
        assert list(outcomes(report).values()) == ["healthy"] * count, report
        return figures

    if os.geteuid() != 0:
        yield not_run("Healthy fleet", "its network namespaces need root")
        return
    ping, inventory = bench.folder / "ping.yml", bench.folder / "inventory.json"
    ping.write_text(json.dumps([{"hosts": "all", "gather_facts": False, "tasks": [{"ansible.builtin.ping": {}}]}]))
    with open_fleet(bench.image) as hosts:
        for number in range(50):
            hosts.add(f"host-{number}").container(f"bench-{os.urandom(4).hex()}")
        inventory.write_text(json.dumps(hosts.inventory(), default=str))
        many, few, pings = bench.in_turns(5, lambda: recover(50), lambda: recover(5), lambda: play(ping, 50))
    yield compared("Healthy fleet of 50 SSH hosts", many["total"], pings["total"], 3)
    yield compared("50 hosts, beside 5", many["total"], few["total"], 11)
    yield compared("The controller's processor time for 50 hosts", many["controller"], pings["controller"])
    yield alone("The same for 5", few["controller"])


def _processor_seconds():
    """Of all that has ended. Nothing that runs on a host is among it, since sshd is still there."""
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime
