"""The command that the units run."""

from __future__ import annotations

import argparse
import os
import signal
from pathlib import Path

from ...core.errors import Code, Failure, host_io
from ...host import account, lock
from .. import exit_statuses
from ..settings import Settings
from ..watch_paths import WatchPaths
from . import scheduled_backup, shutdown
from .forward_keeper import Keeper
from .healing import Healing
from .log import say


def _leave(number: int, _frame: object) -> None:
    raise SystemExit(128 + number)


def main(arguments: list[str]) -> int:
    """The first argument is the zip that runs, in the folder of the watch."""
    parser = argparse.ArgumentParser(prog="lifeboat-watch", description="Run by the units of lifeboat.recovery.")
    parser.add_argument("task", choices=["heal", "boot", "stop", "forwards", "backup"])
    task, program = parser.parse_args(arguments[1:]).task, Path(arguments[0]).absolute()
    places = WatchPaths(program.parent)
    # So that work under way gives back NemoClaw's lock, which a dead process would leave behind.
    signal.signal(signal.SIGTERM, _leave)
    try:
        settings = Settings.read(places.settings)
        os.environ.update({name: str(value) for name, value in settings.own("environment").items()})
        os.environ["PATH"] = account.search_path()
        if task == "forwards":
            Keeper(settings).run()
        if task == "backup":
            with lock.hold(places.lock, "this user's backups"):
                return _status_of(scheduled_backup.save_all(settings))
        if task == "stop":
            return _status_of(shutdown.stop_all(settings))
        return _heal(places, settings, program, at_boot=task == "boot")
    except Failure as failure:
        say(f"{failure.message}. {failure.hint}")
        return exit_statuses.BUSY if failure.code is Code.SANDBOX_BUSY else exit_statuses.CANNOT_RUN


def _heal(places: WatchPaths, settings: Settings, program: Path, *, at_boot: bool) -> int:
    with lock.hold(places.lock, "this user's sandboxes"), host_io("heal"):
        if at_boot:
            # The healing reports whatever is still wrong after this.
            _status_of(shutdown.resume_all(settings))
        # A boot does not wait for the network.
        return Healing(places, settings, program).run(update=not at_boot)


def _status_of(failures: list[Failure]) -> int:
    for failure in failures:
        say(failure.message)
    return exit_statuses.NEEDS_OPERATOR if failures else exit_statuses.DONE
