"""Time the revive of a sandbox in Error on real OpenShell against the same steps in a script, and by its size."""

import contextlib
import os
import random
import time
from functools import partial

from support import collection
from support.containers.images import live_binaries
from support.containers.plain import shell
from support.openshell import steps
from support.openshell.gateways import FINAL, can_behave_as
from support.openshell.protos import connect, phase_number, sandbox_message, stored_row
from support.scenes import AT_ONCE, MEMORY, recalled, remember

from benchmarks.figures import alone, at_most_longer, compared, not_run
from benchmarks.keepalive import real_gateway, where
from benchmarks.workloads import calling, with_outage

_ONE_POLL_SECONDS = 2.5
_NEEDS = "set LIFEBOAT_LIVE_OPENSHELL to a directory of the programs of OpenShell 0.0.111 to 0.0.116"
# 200 small files, and a large one for the rest.
_STATE = """
cd /sandbox/.openclaw; head -c $(({mebibytes} * 1048576 - 819200)) /dev/urandom > large
for number in $(seq 200); do head -c 4096 /dev/urandom > small-$number; done
"""


@contextlib.contextmanager
def _sandbox(gateway, image, mebibytes):
    name = f"bench-{os.urandom(4).hex()}"
    try:
        sandbox = gateway.create_sandbox(name, image)
        remember(container := sandbox.containers()[0])
        shell(container, _STATE.format(mebibytes=mebibytes), user="sandbox")
        yield sandbox
    finally:
        gateway.delete_sandbox(name)
        collection.forget(name)


@contextlib.contextmanager
def _sandbox_in_error(gateway, image, mebibytes=10, prepare=None):
    with _sandbox(gateway, image, mebibytes) as sandbox:
        if prepare:
            prepare(sandbox)
        steps.break_into_error(sandbox, "restart")
        # Begin at no particular moment of the gateway's round.
        time.sleep(2 + 2 * random.random())
        yield sandbox


def _recover(bench, gateway, image, mebibytes=10, *, has_backup=False):
    def back_up_and_change(sandbox):
        bench.module("sandbox_backup", name=sandbox.name, **where(gateway))
        shell(sandbox.containers()[0], "date > /sandbox/.openclaw/small-1", user="sandbox")

    broken = _sandbox_in_error(gateway, image, mebibytes, back_up_and_change if has_backup else None)
    with broken as sandbox, calling(sandbox.port) as times:
        _result, figures = bench.module("sandbox_recover", name=sandbox.name, health=AT_ONCE, **where(gateway))
        assert recalled(sandbox.port) == MEMORY
    bench.empty_store()
    return {**figures, "answer": times[0] - figures["began"]}


def _recreate(bench, gateway, image, mebibytes):
    with _sandbox(gateway, image, mebibytes) as sandbox:
        options = {"name": sandbox.name, "health": AT_ONCE, **where(gateway)}
        bench.module("sandbox_recover", **options)
        pin = {"container_id": sandbox.containers()[0]}
        figures = with_outage(sandbox.port, lambda: bench.module("sandbox_recreate", **options, **pin)[1])
    bench.empty_store()
    return figures


def _by_hand(gateway, image):
    """Time the steps until `sandbox start` returns. The agent is not waited for, and gets no forward."""
    with _sandbox_in_error(gateway, image) as sandbox:
        began = time.monotonic()
        gateway.client.stop(*sandbox.containers())
        time.sleep(_ONE_POLL_SECONDS)
        message = sandbox_message(stored_row(gateway.database, sandbox.id)["payload"])
        message.status.phase = phase_number("Stopped")
        with connect(gateway.database) as database:
            update = "UPDATE objects SET payload = ?, resource_version = resource_version + 1 WHERE id = ?"
            database.execute(update, [message.SerializeToString(), sandbox.id])
        steps.start(sandbox)
        return {"total": time.monotonic() - began}


def from_error(bench):
    work = "Sandbox in Error with 10 MiB, until its agent answers"
    if not (live_binaries() and can_behave_as(FINAL)):
        yield not_run(work, _NEEDS)
        return
    with real_gateway(bench) as (gateway, image):
        ours, bare = bench.in_turns(5, lambda: _recover(bench, gateway, image), lambda: _by_hand(gateway, image))
    yield at_most_longer(work, ours["answer"], bare["total"], 3)
    yield alone("The whole task", ours["total"])


def by_size(bench):
    """Compare the outages of an OpenShell sandbox with 1 GiB in its writable layer, and with 10 MiB."""
    if not (live_binaries() and can_behave_as(FINAL)):
        yield not_run("Outages of an OpenShell sandbox with 1 GiB", _NEEDS)
        return
    with real_gateway(bench) as (gateway, image):
        for work, measure, figure in (
            ("A revive, with a recent backup", partial(_recover, has_backup=True), "answer"),
            ("A revive, with no backup", _recover, "answer"),
            ("A recreate", _recreate, "outage"),
        ):
            sizes = (partial(measure, bench, gateway, image, mebibytes) for mebibytes in (1024, 10))
            large, small = bench.in_turns(2, *sizes, warm_up=False)
            yield compared(f"{work}, of 1 GiB on OpenShell beside 10 MiB", large[figure], small[figure], 2)
