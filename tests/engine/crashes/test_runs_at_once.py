"""Two runs on one sandbox at the same time, whole and step by step, in every mix."""

import fcntl
import itertools
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.collection import journal_folders

MISSED_ITS_TURN = ("sandbox-busy", "container-identity-changed", "transaction-ended")


def whole(lifeboat, world):
    return [lifeboat.attempt("sandbox_recreate", container_id=world.old, health=world.health, **world.scope)]


def stepwise(lifeboat, world, **ours):
    ours = ours or {"transaction_id": f"run-{id(lifeboat):x}"}
    results = []
    for state in ("prepared", "staged", "proven", "committed"):
        options = {"container_id": world.old, "state": state, "health": world.health, **world.scope, **ours}
        result = lifeboat.attempt("sandbox_recreate", **options)
        # With no ID, the other run may be taking a step of the same transaction.
        while results and result.code == "sandbox-busy" and not ours["transaction_id"]:
            result = lifeboat.attempt("sandbox_recreate", **options)
        assert not (result.get("failed") and any(earlier["changed"] for earlier in results)), "it was cut in on"
        results.append(result)
        if result.get("failed"):
            break
    return results


def stepwise_by_pin(lifeboat, world):
    return stepwise(lifeboat, world, transaction_id=None)


def restart(lifeboat, world):
    return [lifeboat.attempt("sandbox", state="restarted", health=world.health)]


def restore(lifeboat, world):
    return [lifeboat.attempt("sandbox_restore", container_id=world.old, health=world.health)]


def recover(lifeboat, world):
    return [lifeboat.attempt("sandbox_recover", health=world.health) for _ in range(4)]


def backup(lifeboat, world):
    return [lifeboat.attempt("sandbox_backup", **world.scope)]


RECREATES = [whole, stepwise, stepwise_by_pin]
MIXES = [*itertools.product(RECREATES, [*RECREATES, restart, restore, recover, backup])]
MIXES += [(other, first) for first in RECREATES for other in (restart, restore)]


@pytest.mark.needs_root
@pytest.mark.parametrize("runs", MIXES, ids=lambda runs: "-".join(run.__name__ for run in runs))
@pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=pytest.mark.sweep(covers=[kind])) for kind in ("plain", "openshell")]
)
def test_of_two_concurrent_runs_one_works_and_the_other_waits_or_changes_nothing(stage, request, kind, runs):
    delay = random.Random(f"{request.config.option.seed} {request.node.name}").choice([0, 0, 0.5, 1.5, 3])
    with stage.world(kind) as (world, _watch), ThreadPoolExecutor() as pool:
        world.prepare()
        if restore in runs:
            world.new_lifeboat().ok("sandbox_backup", **world.scope)
            world.move_on()
        lifeboats = [world.new_lifeboat() for _ in runs]
        first = pool.submit(runs[0], lifeboats[0], world)
        time.sleep(delay)
        results = runs[1](lifeboats[1], world) + first.result()
        if recover in runs and not any(result["changed"] for result in results):
            # A slow look held the lock, and the recreate was told to come back.
            results += runs[0](lifeboats[0], world)

        failures = [result for result in results if result.get("failed")]
        assert [result for result in failures if result["changed"] or result.code not in MISSED_ITS_TURN] == []
        verbs = [verb for result in results for verb in result.verbs]
        assert {"commit", "restart", "restore", "save"} & set(verbs)
        assert not {"settle", "roll-back"} & set(verbs)
        (container,) = world.containers()
        assert verbs.count("commit") == (container != world.old)
        assert world.answers(container)
        assert world.outline_of(container) == world.outline
        assert world.state(container) == world.before or restore in runs
        assert world.state(container) in world.whole_states
        assert not world.has_open_work()
        assert world.leftovers() == []
        world.is_sound = True


def test_a_step_waits_for_a_run_that_is_about_to_find_its_lease(lifeboat, box):
    lifeboat.options.update(container_id=box.run(), transaction_id="ours", timeout=60)
    lifeboat.ok("sandbox_recreate", state="prepared")
    (directory,) = journal_folders(box.name)
    with ThreadPoolExecutor() as pool, open(directory / "lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        step = pool.submit(lifeboat.ok, "sandbox_recreate", state="rolled_back")
        for _ in range(2):
            lifeboat.fails("sandbox-busy", "sandbox_recreate", transaction_id="theirs")
        assert not step.done()
    assert step.result()["transaction"]["state"] == "rolled_back"
