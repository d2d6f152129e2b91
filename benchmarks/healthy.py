"""Time the check of a healthy host against a ping.

Ansible packs a module once in each run, at its first task. So each is timed as the second task of a play.
"""

import contextlib
import os

from support import collection
from support.containers.images import live_binaries
from support.openshell.steps import forward

from benchmarks.figures import compared, not_run
from benchmarks.keepalive import NEEDS_OPENSHELL, real_gateway, where
from benchmarks.workloads import Shape, workload


def _check(bench, count, *, warm_up=True, **options):
    result, figures = bench.module("sandbox_recover", warm_up=warm_up, **options)
    assert [sandbox["outcome"] for sandbox in result["sandboxes"]] == ["healthy"] * count, result
    return figures


def plain_host(bench):
    def ours():
        return _check(bench, 1, name=box.name, health=box.health)

    def first_in_play():
        return _check(bench, 1, warm_up=False, name=box.name, health=box.health)

    def first_on_host():
        collection.forget_bytecode()
        return first_in_play()

    with workload(bench, Shape(200)) as box:
        warm, ping = bench.in_turns(9, ours, bench.ping)
        yield compared("Healthy host, one plain container", warm["total"], ping["total"], 2)
        first, cold, ping = bench.in_turns(3, first_in_play, first_on_host, lambda: bench.ping(warm_up=False))
        yield compared("The same, as the first task of a play", first["total"], ping["total"])
        yield compared("The same, as the first task on a host", cold["total"], ping["total"])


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
        ten, one, ping = bench.in_turns(9, check_ten, check_one, bench.ping)
    yield compared(work, ten["total"], ping["total"], 4)
    yield compared("Ten sandboxes, beside one", ten["total"], one["total"], 11)
