"""Time the recovery of a keepalive sandbox on real OpenShell against the bare swap of its container."""

import contextlib
import os
import random
import tempfile
import time
from pathlib import Path

from support import collection
from support.containers.clones import create_clone
from support.containers.images import live_binaries, sandbox_image
from support.openshell import steps
from support.openshell.gateways import open_gateway
from support.scenes import MEMORY, lose_agent, recalled

from benchmarks.figures import alone, compared, not_run
from benchmarks.workloads import calling

NEEDS_OPENSHELL = "set LIFEBOAT_LIVE_OPENSHELL to a directory of OpenShell's programs"


@contextlib.contextmanager
def real_gateway(bench, *, august=False):
    with tempfile.TemporaryDirectory() as directory, open_gateway(bench.client, Path(directory)) as gateway:
        yield gateway, sandbox_image(bench.client, bench.new_tag("sandbox"), august=august)


def where(gateway):
    return {"gateway": gateway.name, "openshell": gateway.cli, "nemoclaw_dir": gateway.nemoclaw_dir, "env": gateway.env}


@contextlib.contextmanager
def _broken_sandbox(gateway, image):
    name = f"bench-{os.urandom(4).hex()}"
    try:
        lose_agent(sandbox := gateway.create_sandbox(name, image))
        # The gateway looks every 2 s. Let it see the start, and begin at no particular moment of its round.
        time.sleep(2 + 2 * random.random())
        yield sandbox
    finally:
        gateway.delete_sandbox(name)
        collection.forget(name)


def _recover(bench, gateway, image, health):
    with _broken_sandbox(gateway, image) as sandbox, calling(sandbox.port) as times:
        options = {"name": sandbox.name, "health": health}
        _result, figures = bench.module("sandbox_recover", **options, **where(gateway))
        assert recalled(sandbox.port) == MEMORY
    return {**figures, "answer": times[0] - figures["began"]}


def _swap(client, gateway, image):
    """Time a swap until OpenShell calls the sandbox Ready. The agent is not waited for, and gets no forward."""
    with _broken_sandbox(gateway, image) as sandbox:
        (old,), began = sandbox.containers(), time.monotonic()
        steps.stop(sandbox)
        new = create_clone(client, sandbox)
        client.put_archive(new, "/", b"".join(client.get_archive(old, "/sandbox")[0]))
        client.remove_container(old)
        # With no wait it can meet the phase Error, which heals.
        gateway.run("sandbox", "start", sandbox.name, check=False)
        steps.reach(sandbox, "Ready")
        swapped = time.monotonic()
        sandbox.await_agent()
        return {"total": swapped - began, "boot": time.monotonic() - swapped}


def recovery(bench):
    work = "Keepalive sandbox, until its agent answers"
    if not live_binaries():
        yield not_run(work, NEEDS_OPENSHELL)
        return
    with real_gateway(bench, august=True) as (gateway, image):
        contenders = lambda: _recover(bench, gateway, image, {"settle": 0}), lambda: _swap(bench.client, gateway, image)
        ours, bare = bench.in_turns(5, *contenders)
    yield compared(work, ours["answer"], bare["total"], 3)
    yield alone("The whole task", ours["total"])
    yield alone("One boot of the agent, from Ready to its answer", bare["boot"])


def settle_window(bench):
    work = "Keepalive sandbox with the default settle windows"
    if not live_binaries():
        yield not_run(work, NEEDS_OPENSHELL)
        return
    with real_gateway(bench, august=True) as (gateway, image):
        (ours,) = bench.in_turns(1, lambda: _recover(bench, gateway, image, None), warm_up=False)
    yield alone(work, ours["answer"])
