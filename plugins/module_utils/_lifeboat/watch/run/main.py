"""Entry point of the program that the units run."""

from __future__ import annotations

import argparse
import os
import signal
from pathlib import Path

from ...core.errors import Code, Failure, host_io
from ...host import account, lock
from .. import exit_statuses
from ..settings import WatchSettings
from ..watch_paths import WatchPaths
from . import healing, scheduled_backup, shutdown
from .forward_keeper import ForwardKeeper
from .log import log


def _exit_on_signal(number: int, _frame: object) -> None:
    raise SystemExit(128 + number)


def main(arguments: list[str]) -> int:
    """Run one task and return the exit status. The first argument is the running zip, in the watch's directory."""
    parser = argparse.ArgumentParser(prog="lifeboat-watch", description="Run by the units of lifeboat.recovery.")
    parser.add_argument("task", choices=["heal", "boot", "stop", "forwards", "backup"])
    task = parser.parse_args(arguments[1:]).task
    program = Path(arguments[0]).absolute()
    paths = WatchPaths(program.parent)
    # Exit by an exception, so that work in progress releases NemoClaw's lock. A killed process would leave it behind.
    signal.signal(signal.SIGTERM, _exit_on_signal)
    try:
        settings = WatchSettings.read(paths.settings)
        os.environ.update({name: str(value) for name, value in settings.own("environment").items()})
        os.environ["PATH"] = account.search_path()
        if task == "forwards":
            ForwardKeeper(settings).run()
        if task == "backup":
            with lock.hold(paths.lock, "this user's backups"):
                return _log_failures(scheduled_backup.save_all(settings))
        if task == "stop":
            return _log_failures(shutdown.stop_all(settings))
        return _heal(paths, settings, program, at_boot=task == "boot")
    except Failure as failure:
        log(f"{failure.message}. {failure.hint}")
        return exit_statuses.BUSY if failure.code is Code.SANDBOX_BUSY else exit_statuses.CANNOT_RUN


def _heal(paths: WatchPaths, settings: WatchSettings, program: Path, *, at_boot: bool) -> int:
    with lock.hold(paths.lock, "this user's sandboxes"), host_io("heal"):
        if at_boot:
            # The healing reports whatever is still wrong after this.
            _log_failures(shutdown.resume_all(settings))
        # A boot does not wait for the network.
        return healing.heal(paths, settings, program, update=not at_boot)


def _log_failures(failures: list[Failure]) -> int:
    """Log the failures, and return the exit status that they mean."""
    for failure in failures:
        log(failure.message)
    return exit_statuses.NEEDS_OPERATOR if failures else exit_statuses.DONE
