"""The runs that the matrix breaks. Each gets its world ready, and returns the call to make."""

import re
from typing import NamedTuple

from support.crash import faults
from support.openshell.steps import break_into_error

# It exists from a busy backup's first command to its second.
FROZEN = "/tmp/frozen"


class Call(NamedTuple):
    module: str
    options: dict
    # The code that it ends with when nothing else goes wrong.
    code: str = None
    # Its acts up to the first that matches are another scenario's.
    begins_after: str = ""


def recreate(world, _watch):
    return Call("sandbox_recreate", {"container_id": world.old, "health": world.health, **world.scope})


def rollback(world, watch):
    options = {**recreate(world, watch).options, "image": world.broken_image}
    return Call("sandbox_recreate", options, "failure", begins_after=r"/ID/start|sandbox start")


def restore(world, watch):
    watch.lifeboat.ok("sandbox_backup", **world.scope)
    world.move_on()
    return Call("sandbox_restore", {"container_id": world.old, "health": world.health})


def chosen_restore(world, watch):
    """Restore chosen paths, which go in from a copy that is staged in the store."""
    call = restore(world, watch)
    return call._replace(options={**call.options, "only": ["/sandbox"]})


def backup(world, watch):
    watch.lifeboat.ok("sandbox_backup", **world.scope)
    world.move_on()
    return Call("sandbox_backup", {"keep": 1})


def busy_backup(world, watch):
    """Back up between two commands, with a writer that only a pause stops."""
    call = backup(world, watch)
    assert world.run_in(world.old, "echo > /busy") == 0
    watch.lifeboat.preload.append(["support.preloads.never_at_rest", world.old, "/busy"])
    commands = {"before_backup": ["touch", FROZEN], "after_backup": ["rm", "-f", FROZEN]}
    return call._replace(options={**call.options, **commands})


def cold_backup(world, watch):
    call = backup(world, watch)
    return call._replace(options={**call.options, "consistency": "cold", "health": world.health})


def restart(world, _watch):
    return Call("sandbox", {"state": "restarted", "health": world.health})


def recover(world, _watch=None):
    return Call("sandbox_recover", {"health": world.health})


def revive(world, _watch):
    """Revive a sandbox that a restart of its container, as of Docker, has left running in Error."""
    break_into_error(world.sandbox, "restart")
    return recover(world)


def _after_a_kill(first, act):
    """Return the scenario of the run after one that was killed right after the first act that matches."""

    def scenario(world, watch):
        call = first(world, watch)
        watch.arm()
        watch.thereafter = lambda seen: faults.kill_after(seen, watch) if re.search(act, seen.line) else seen.proceed()
        watch.lifeboat.fails("transaction-abandoned", call.module, **call.options)
        return recover(world)

    return scenario


SCENARIOS = {
    "recreate": recreate,
    "rollback": rollback,
    "restore": restore,
    "undo-after-kill": _after_a_kill(recreate, "PUT /containers/"),
    "commit-after-kill": _after_a_kill(recreate, r"/start|sandbox start"),
    "restore-after-kill": _after_a_kill(restore, "PUT /containers/"),
    "revive": revive,
    "restart": restart,
    "backup": backup,
    "busy-backup": busy_backup,
    "cold-backup": cold_backup,
    "chosen-restore": chosen_restore,
}
