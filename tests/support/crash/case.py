"""One case of the matrix: a run, a fault at one of its acts, one more run, and the verdict."""

import contextlib
import re

from support.collection import NoResult, Result
from support.crash import scenarios
from support.crash.acts import STORE
from support.crash.faults import FAULTS, STALL_TIMEOUT, stall
from support.crash.points import with_context
from support.waiting import wait_until


class NotReached(AssertionError):
    """The run never reached the point, because its timing differed from the rehearsal's."""


def _run(watch, call, **more):
    result = Result(changed=True, actions=[], unheard=True)
    try:
        with contextlib.suppress(NoResult):
            result = watch.lifeboat.attempt(call.module, **call.options, **more)
    finally:
        while watch.afterwards:
            watch.afterwards.pop()()
    return result


def _begin(world, watch, scenario):
    world.prepare()
    watch.reset()
    call = scenarios.SCENARIOS[scenario](world, watch)
    watch.raise_mishaps()
    world.had_open_work = world.has_open_work()
    return call


def rehearse(world, watch, scenario):
    """Run the scenario with no fault, and return its points."""
    call = _begin(world, watch, scenario)
    watch.arm()
    watch.is_rehearsing = True
    result = _run(watch, call)
    points = watch.points
    assert bool(result.get("failed")) == bool(call.code), result
    watch.invariants.disk.catch_up()
    unexplained = watch.invariants.disk.unexplained(world.files())
    assert not unexplained, "these were written in a way that the tap does not see"
    _judge(world, watch, scenario, result, must_be_done=True)
    shared = next(number + 1 for number, point in enumerate(points) if re.search(call.begins_after, point.name))
    return with_context(points)[shared if call.begins_after else 0 :]


def play(*case):
    try:
        _play(*case)
    except NotReached:
        _play(*case)


def _play(world, watch, scenario, fault_name, point):
    fault, call = FAULTS[fault_name], _begin(world, watch, scenario)
    watch.arm(point.name, fault.strike)
    result = _run(watch, call, **({"stall_timeout": STALL_TIMEOUT, "timeout": 12} if fault.strike is stall else {}))
    if not watch.struck:
        raise NotReached(f"{result}\n{[point.name for point in watch.points]}")
    watch.thereafter = None
    if not world.meddled:
        wait_until(lambda: not world.is_held_up(), "the pause and the helpers to end without another run")
    # A sandbox in Error was down already, and is not revived without its backup.
    if fault_name == "full-disk" and point.target == STORE and scenario != "revive":
        _check_is_as_it_was(world, result)
    if fault.is_harmless and "unheard" not in result:
        assert bool(result.get("failed")) == bool(call.code), result
    _judge(world, watch, scenario, result, must_be_done=fault.is_harmless)


def _check_is_as_it_was(world, result):
    """Check that a full disk did not leave the sandbox down, unless starting it could lose something."""
    for journal in world.journal():
        transaction, outage = journal["transaction"] or {}, journal["outage"] or {}
        if transaction.get("replacement_started") or outage.get("safety_id"):
            return
    assert world.running() or world.had_open_work, result


def _judge(world, watch, scenario, first, *, must_be_done):
    watch.arm()
    last = _run(watch, scenarios.recover(world))
    wait_until(lambda: watch.is_idle, "the acts under way to end", seconds=120)
    try:
        states = [world.state(container) for container in world.containers()]
        world.warnings = first.warned + last.warned
        _check_nothing_is_lost(world, states)
        if _is_beyond_us(world):
            assert last.get("failed") or world.answers(*world.containers()), "it was called healthy"
        else:
            assert not last.get("failed")
            assert not (must_be_done and last["changed"]), "the first run left work undone"
            _check_is_whole(world, states, is_restored=scenario.endswith("restore") and not first.get("failed"))
            if scenario == "busy-backup":
                assert world.run_in(world.old, f"rm /busy; ! test -e {scenarios.FROZEN}") == 0, "it is still frozen"
            world.is_sound, world.last_state = not world.renamed, states[0]
    except AssertionError as error:
        acts = [point.name for point in watch.points if point.target != STORE]
        raise AssertionError(
            f"{error}\nfirst run: {_told(first)}\nnext run: {_told(last)}\nits acts: {acts}"
        ) from error
    watch.raise_mishaps()


def _told(result):
    return result.verbs, result.code, result.get("msg"), result.warned


def _is_beyond_us(world):
    """Return whether outside interference has left no container that works, or none that is the sandbox."""
    if world.gateway and world.removed and world.phase() in ("Deleting", None):
        return True
    if world.removed:
        images = [found["Image"] for found in map(world.inspect, world.left_by_then) if found]
        return not world.containers() or images == [world.broken_image]
    # A plain container is known by its name, once no journal says otherwise.
    return bool(world.renamed) and not world.gateway and not world.inspect(world.name)


def _check_nothing_is_lost(world, states):
    kept = [world.read_backup(backup) for backup in world.backups()]
    for file in world.acknowledged:
        if not any(file in state for state in states):
            holders = [backup.name for backup, files in zip(world.backups(), kept) if file in files]
            assert holders, f"the acknowledged write to {file} is lost"
            assert any(name in world.warnings for name in holders), f"no warning says where {file} is"
    if world.removed != world.old or world.saved_by_then:
        in_container = any(world.before.items() <= state.items() for state in states)
        assert in_container or world.backups_holding(world.before), "the state is lost"


def _check_is_whole(world, states, *, is_restored):
    assert len(states) == 1, "there is not exactly one container"
    (container,) = world.containers()
    name, *rest = world.outline_of(container)
    assert name in (world.outline[0], world.renamed == container and f"/{world.name}-by-hand")
    assert rest == list(world.outline[1:])
    assert world.answers(container), "it does not answer"
    state = {path: entry for path, entry in states[0].items() if path not in world.acknowledged}
    if world.acknowledged and "may have written to it" in world.warnings:
        # Someone ran the original on the volume as the broken replacement left it. The held backup has the rest.
        state["sandbox/db/data"] = world.before["sandbox/db/data"]
    is_whole = state in world.whole_states
    assert is_whole, f"the state differs in {sorted(dict(state.items() ^ world.before.items()))}"
    if is_restored:
        assert state == world.earlier, "the restore was reported done"
    assert not world.has_open_work(), "the journal is still open"
    assert not world.helpers() + world.leftovers()
