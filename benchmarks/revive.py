"""Time the revive of a sandbox in Error on real OpenShell against the same steps in a script."""

import contextlib
import os
import random
import time

from support import collection
from support.containers.images import live_binaries
from support.containers.plain import shell
from support.openshell import steps
from support.openshell.gateways import FINAL, can_behave_as
from support.openshell.protos import connect, phase_number, sandbox_message, stored_row
from support.scenes import AT_ONCE, MEMORY, recalled, remember

from benchmarks.figures import alone, at_most_longer, not_run
from benchmarks.keepalive import real_gateway, where
from benchmarks.workloads import calling

_ONE_POLL_SECONDS = 2.5
# 10 MiB, as 200 small files and a large one.
_STATE = """
cd /sandbox/.openclaw; head -c 9666560 /dev/urandom > large
for number in $(seq 200); do head -c 4096 /dev/urandom > small-$number; done
"""


@contextlib.contextmanager
def _sandbox_in_error(gateway, image):
    name = f"bench-{os.urandom(4).hex()}"
    try:
        sandbox = gateway.create_sandbox(name, image)
        remember(container := sandbox.containers()[0])
        shell(container, _STATE, user="sandbox")
        steps.break_into_error(sandbox, "restart")
        # Begin at no particular moment of the gateway's round.
        time.sleep(2 + 2 * random.random())
        yield sandbox
    finally:
        gateway.delete_sandbox(name)
        collection.forget(name)


def _recover(bench, gateway, image):
    with _sandbox_in_error(gateway, image) as sandbox, calling(sandbox.port) as times:
        _result, figures = bench.module("sandbox_recover", name=sandbox.name, health=AT_ONCE, **where(gateway))
        assert recalled(sandbox.port) == MEMORY
    return {**figures, "answer": times[0] - figures["began"]}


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
        yield not_run(
            work, "set LIFEBOAT_LIVE_OPENSHELL to a directory of the programs of OpenShell 0.0.111 to 0.0.116"
        )
        return
    with real_gateway(bench) as (gateway, image):
        ours, bare = bench.in_turns(5, lambda: _recover(bench, gateway, image), lambda: _by_hand(gateway, image))
    yield at_most_longer(work, ours["answer"], bare["total"], 3)
    yield alone("The whole task", ours["total"])
