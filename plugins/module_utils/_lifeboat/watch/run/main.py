"""Entry point of the program that the units run."""

from __future__ import annotations

import argparse
import os
import signal
from pathlib import Path

from ...core.errors import Code, Failure, host_io
from ...host import account, lock
from ...sandbox import backup_records
from .. import exit_statuses
from ..settings import WatchSettings
from ..watch_paths import WatchPaths
from . import healing, scheduled_backup, shutdown, unit_alerts
from .forward_keeper import ForwardKeeper
from .log import log
from .playbook_runs import published_reports


def _exit_on_signal(number: int, _frame: object) -> None:
    raise SystemExit(128 + number)


def main(arguments: list[str]) -> int:
    """Run one task and return the exit status. The first argument is the running zip, in the watch's directory."""
    parser = argparse.ArgumentParser(prog="lifeboat-watch", description="Run by the units of lifeboat.recovery.")
    tasks = parser.add_subparsers(dest="task", required=True)
    for name in ("heal", "boot", "stop", "forwards", "backup"):
        tasks.add_parser(name)
    play = tasks.add_parser("play", help="run a playbook on this host, with the watch's settings")
    # Not `backup`: the watch has none of its options, so it could pause a container whose owner has forbidden that.
    play.add_argument(
        "playbook", choices=["status", "recover", "start", "stop", "recreate", "rollback", "restore", "host", "watch"]
    )
    play.add_argument("options", nargs=argparse.REMAINDER, help="for ansible-playbook")
    given = parser.parse_args(arguments[1:])
    task = given.task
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
                return _back_up(paths, settings)
        if task == "play":
            with host_io("run the playbook"):
                return healing.play_by_hand(paths, settings, program, given.playbook, given.options)
        if task == "stop":
            return _log_failures(shutdown.stop_all(settings))
        return _heal(paths, settings, program, at_boot=task == "boot")
    except Failure as failure:
        log(f"{failure.message}. {failure.hint}")
        return exit_statuses.BUSY if failure.code is Code.SANDBOX_BUSY else exit_statuses.CANNOT_RUN


def _back_up(paths: WatchPaths, settings: WatchSettings) -> int:
    try:
        failures = scheduled_backup.save_all(settings)
    except Failure as failure:
        _record_backups(paths, settings, [failure])
        raise
    status = _log_failures(failures)
    _record_backups(paths, settings, failures)
    return status


def _record_backups(paths: WatchPaths, settings: WatchSettings, failures: list[Failure]) -> None:
    record = paths.directory / backup_records.TIMER_RUN
    if failures:
        backup_records.note_error(record, failures[0].message)
    else:
        backup_records.clear_failure(record)
    unit_alerts.after_backups(paths, settings, failures)


def _heal(paths: WatchPaths, settings: WatchSettings, program: Path, *, at_boot: bool) -> int:
    with lock.hold(paths.lock, "this user's sandboxes"):
        try:
            with host_io("heal"):
                if at_boot:
                    # The healing reports whatever is still wrong after this.
                    _log_failures(shutdown.resume_all(settings))
                # A boot does not wait for the network.
                status = healing.heal(paths, settings, program, update=not at_boot)
        except Failure as failure:
            unit_alerts.after_healing(paths, settings, None, failure.message)
            raise
        report = None if status == exit_statuses.CANNOT_RUN else published_reports() / "report.json"
        unit_alerts.after_healing(
            paths, settings, report, "it could not run; read `journalctl --user -u lifeboat-heal`"
        )
        return status


def _log_failures(failures: list[Failure]) -> int:
    """Log the failures, and return the exit status that they mean."""
    for failure in failures:
        log(failure.message)
    return exit_statuses.NEEDS_OPERATOR if failures else exit_statuses.DONE
