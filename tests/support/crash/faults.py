"""All that can go wrong at an act. A fault gets the act, still held up, and the watch that holds it."""

import contextlib
import os
import re
import signal
import threading
from pathlib import Path
from typing import NamedTuple

import docker.errors
from support.crash import points
from support.crash.acts import ENGINE, GATEWAY, STORE
from support.waiting import has_ended, wait_until

STALL_TIMEOUT = 4


def kill_before(act, _watch):
    act.kill_caller()


def kill_after(act, _watch):
    act.perform()
    act.kill_caller()


def kill_during(act, watch):
    act.abandon_midway(watch.world)


def error(act, watch):
    watch.world.disk_is_failing = act.target == STORE
    act.refuse()


def lost_reply(act, watch):
    watch.world.disk_is_failing = act.target == STORE
    act.perform()
    act.lose_reply()


def stall(act, watch):
    """Give no answer until the run gives up, if it does. The engine then executes the request after all."""
    if act.target == GATEWAY:
        act.perform()
        act.await_hang_up(120)
        return
    with watch.queue:
        act.await_hang_up(4 * STALL_TIMEOUT)
        act.perform()
    act.deliver()


def full_disk(act, watch):
    """Make this act's disk full from now to the end of the run."""

    def needs_room(later):
        if later.target == STORE:
            return later.verb in ("create", "mkdir") or (later.verb == "sync" and not os.path.isdir(later.paths[0]))
        return later.line.startswith(("PUT ", "POST /containers/create"))

    def on_full_disk(later):
        if later is act or (later.target == act.target and needs_room(later)):
            later.refuse(for_space=True)
        else:
            later.proceed()

    watch.world.disk_is_failing, watch.thereafter = act.target == STORE, on_full_disk
    on_full_disk(act)


def connection_closes(act, watch):
    """Hang up on the module, as sshd does. Its worker is the caller."""
    module = int(Path(f"/proc/{act.caller}/stat").read_text().rpartition(")")[2].split()[1])
    assert module > 1, "the worker has lost its module already"
    # Before the hang-up, since the test goes on as soon as the module has died.
    watch.afterwards.append(lambda: wait_until(lambda: has_ended(act.caller), "the worker to finish", seconds=300))
    os.killpg(module, signal.SIGHUP)
    wait_until(lambda: has_ended(module), "the module to die")
    act.proceed()


def second_run(act, watch):
    world = watch.world
    other = world.new_lifeboat()
    assert other.ok("sandbox_recover", health=world.health)["sandboxes"][0]["outcome"] == "deferred"
    assert not other.fails("sandbox-busy", "sandbox_recreate", container_id=world.old, state="staged")["changed"]
    act.proceed()


def engine_goes_down(act, watch):
    """Stop the engine before the act, until the run has ended."""
    world = watch.world
    world.meddled, world.is_reachable = True, False
    world.engine.stop()
    watch.afterwards.append(world.start_engine)
    if act.target != ENGINE:
        act.proceed()


def engine_restarts(act, watch):
    """Restart the engine between the act and its reply, so that the run continues with all containers stopped."""
    act.perform()
    watch.world.meddled = True
    watch.world.engine.stop()
    watch.world.start_engine()
    act.deliver()


def gateway_crashes(act, watch):
    """Crash the gateway before the act, for three seconds."""
    watch.world.meddled = True
    outage = contextlib.ExitStack()
    outage.enter_context(watch.world.gateway.down())
    (timer := threading.Timer(3, outage.close)).start()
    watch.afterwards.append(timer.join)
    act.proceed()


def gateway_restarts(act, watch):
    act.perform()
    watch.world.meddled = True
    with watch.world.gateway.down(clean=True):
        pass
    act.deliver()


def _remove(world, container):
    world.removed, world.saved_by_then = container, world.backups_holding(world.before)
    world.left_by_then = [other for other in world.containers() if other != container]
    world.client.remove_container(container, force=True)


def _rename(world, container):
    world.client.rename(container, f"{world.name}-by-hand")
    world.renamed = container


def _start(world, container):
    """Start the container and write to it. That write must never be lost."""
    file = f"late-{os.urandom(4).hex()}"
    world.client.start(container)
    # A broken replacement may be gone again already.
    with contextlib.suppress(docker.errors.APIError):
        if world.run_in(container, f"echo {file} > /sandbox/{file}") == 0:
            world.acknowledged.append(f"sandbox/{file}")


def _someone(deed, whose, when):
    def fault(act, watch):
        world = watch.world
        if when == "after":
            act.perform()
        try:
            (container,) = (found for found in world.containers() if (found == world.old) == (whose == "old"))
            world.meddled = True
            deed(world, container)
        finally:
            act.deliver() if when == "after" else act.proceed()

    return fault


class Fault(NamedTuple):
    strike: object
    # Which points it applies to.
    at: object
    # Whether the run must end as if nothing had happened.
    is_harmless: bool = False


FAULTS = {
    "kill-before": Fault(kill_before, points.before_each_change),
    "kill-after": Fault(kill_after, points.after_each_change),
    "kill-during": Fault(kill_during, points.requests),
    "error": Fault(error, points.refusals),
    "lost-reply": Fault(lost_reply, points.lost_replies),
    "stall": Fault(stall, points.requests),
    "full-disk": Fault(full_disk, points.needing_room),
    "connection-closes": Fault(connection_closes, points.requests, is_harmless=True),
    "second-run": Fault(second_run, points.requests, is_harmless=True),
    "engine-goes-down": Fault(engine_goes_down, points.requests),
    "engine-restarts": Fault(engine_restarts, points.requests),
    "gateway-crashes": Fault(gateway_crashes, points.requests),
    "gateway-restarts": Fault(gateway_restarts, points.requests),
    **{
        f"someone-{verb}-{whose}-{when}": Fault(_someone(deed, whose, when), at(whose))
        for verb, deed in {"removes": _remove, "renames": _rename, "starts": _start}.items()
        for whose in ("old", "new")
        for when, at in {"before": points.before_for_others, "after": points.after_for_others}.items()
    },
}


def kind_of(fault):
    """Return a fault's name, without whose container someone meddles with and on which side of the act."""
    return re.sub("-(old|new)-(before|after)$", "", fault)
