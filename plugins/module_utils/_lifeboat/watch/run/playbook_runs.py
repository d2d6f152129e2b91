"""Run a checkout's playbooks on this host, and tell a broken checkout from a broken sandbox."""

from __future__ import annotations

import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...core.io.durable import make_private_directory, replace_file
from ...core.retry import wait_until
from ...host import account, lock
from ..settings import WatchSettings
from ..watch_paths import LAUNCHER_VARIABLE, WatchPaths
from . import process_group, repository
from .checkouts import Checkout

_CHECKOUT_CODES = ("task-failed", "internal-error", "host-lost", "host-offline")
UNREADABLE_JOURNAL = frozenset({"format-unsupported", "journal-corrupt"})
_AMBIGUOUS_CODES = UNREADABLE_JOURNAL | {"invalid-input", "host-unprepared", "sdk-missing"}
_REPORT_FILES = ("report.json", "report.html")
# Ansible's usual poll, every millisecond, would waste CPU time for as long as an agent boots.
_ANSIBLE_CONFIG = b"[defaults]\nnocolor = true\ninternal_poll_interval = 0.02\n[connection]\npipelining = true\n"


class BrokenCheckoutError(Exception):
    """The checkout did not do its work, whatever the state of the sandboxes."""


@dataclass(frozen=True)
class RunOutcome:
    """The result of a `recover` playbook that ran to its end."""

    succeeded: bool
    # Error codes that may be the checkout's fault or the host's. Only another checkout's run can tell.
    ambiguous_codes: frozenset[str]


def published_reports() -> Path:
    return Path.home() / ".local/state/lifeboat/reports"


def utf8_locale() -> dict[str, str]:
    """Return the variables for a UTF-8 locale. Ansible refuses to start in any other, and a manager may set none."""
    return {"LC_ALL": "C.UTF-8"}


class PlaybookRunner:
    """Runs playbooks with the watch's settings."""

    def __init__(self, paths: WatchPaths, settings: WatchSettings) -> None:
        self._paths, self._settings = paths, settings
        self._reports = paths.scratch / "report"

    def heal(
        self, checkout: Checkout, notes: Sequence[str], *, pull: bool = False, skip_backoff: bool = False
    ) -> RunOutcome:
        """Run the `recover` playbook, and raise BrokenCheckoutError if the checkout itself fails.

        With `pull`, ansible-pull creates the checkout first. With `skip_backoff`, an earlier repair causes no delay.
        """
        shutil.rmtree(self._reports, ignore_errors=True)
        given = self._variables_for("recover")
        backoff = {**self._settings.own("backoff"), **({"delay": 0} if skip_backoff else {})}
        variables = {
            **given,
            "lifeboat_options": {"backoff": backoff, **given["lifeboat_options"]},
            "lifeboat_report_dir": str(self._reports),
            "lifeboat_notes": list(notes),
        }
        status = self._run(checkout, "recover", variables, pull)
        try:
            ambiguous_codes = _check_report(json.loads((self._reports / "report.json").read_bytes()))
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise BrokenCheckoutError(f"it ended with status {status} and left no report") from error
        return RunOutcome(status == 0, ambiguous_codes)

    def renew_units(self, checkout: Checkout) -> None:
        """Run the `watch` playbook without root, and raise BrokenCheckoutError if it fails."""
        variables = {**self._variables_for("watch"), "lifeboat_watch_system": "never"}
        if status := self._run(checkout, "watch", variables, pull=False):
            raise BrokenCheckoutError(f"it ended with status {status}")

    def play_by_hand(self, checkout: Checkout, playbook: str, arguments: Sequence[str]) -> int:
        """Run a playbook at the user's terminal, with no back-off and no time limit. Return its exit status."""
        make_private_directory(self._paths.scratch)
        with tempfile.TemporaryDirectory(dir=self._paths.scratch) as directory:
            options, env = self._prepare(checkout, self._variables_for(playbook), Path(directory))
            program = os.path.join(self._settings.ansible_dir, "ansible-playbook")
            argv = [program, f"lifeboat.recovery.{playbook}", "--connection", "local", *options, *arguments]
            return subprocess.call(argv, env=env)

    def _variables_for(self, playbook: str) -> dict[str, Any]:
        given = self._settings.variables
        if playbook == "watch":
            return {**given, "lifeboat_watch_ansible_dir": self._settings.ansible_dir}
        # The program sends the alerts itself, and so also if no playbook can run.
        return {
            name: value for name, value in given.items() if not name.startswith(("lifeboat_watch_", "lifeboat_notify"))
        }

    def _prepare(
        self, checkout: Checkout, variables: dict[str, Any], directory: Path
    ) -> tuple[list[str], dict[str, str]]:
        """Write Ansible's variables and settings into a directory, and return its options and environment."""
        variables = {**variables, "ansible_python_interpreter": sys.executable}
        replace_file(directory / "variables.json", json.dumps(_mark_unsafe(variables)).encode())
        # The user's own configuration is for other hosts, and may ask for a password or for root.
        replace_file(directory / "ansible.cfg", _ANSIBLE_CONFIG)
        env = {
            "ANSIBLE_CONFIG": str(directory / "ansible.cfg"),
            "ANSIBLE_COLLECTIONS_PATH": str(checkout.root),
            LAUNCHER_VARIABLE: str(self._paths.launcher),
        }
        options = ["--inventory", f"{platform.node()},", "--extra-vars", f"@{directory / 'variables.json'}"]
        return options, {**os.environ, **env, **utf8_locale()}

    def publish_report(self) -> None:
        """Copy the last run's report to where it is collected.

        This is a separate step, so that the report of an abandoned checkout never represents the host.
        """
        directory = published_reports()
        make_private_directory(directory)
        for name in _REPORT_FILES:
            if (self._reports / name).exists():
                replace_file(directory / name, (self._reports / name).read_bytes())
            else:
                # An old report would be mistaken for the current state.
                (directory / name).unlink(missing_ok=True)

    def _run(self, checkout: Checkout, playbook: str, variables: dict[str, Any], pull: bool) -> int:
        """Run a playbook and return its exit status. Raise BrokenCheckoutError if it cannot start or times out."""
        scratch = self._paths.scratch
        seconds = self._settings.seconds("heal_timeout")
        make_private_directory(scratch)
        options, env = self._prepare(checkout, variables, scratch)
        source = ["--url", self._paths.mirror.as_uri(), "--checkout", repository.BRANCH]
        argv = [
            os.path.join(self._settings.ansible_dir, "ansible-pull" if pull else "ansible-playbook"),
            *([*source, "--directory", str(checkout.collection)] if pull else ["--connection", "local"]),
            *options,
            f"playbooks/{playbook}.yml",
        ]
        try:
            status = process_group.run(argv, seconds, env=env, cwd=scratch if pull else checkout.collection)
        except OSError as error:
            raise BrokenCheckoutError(f"Ansible cannot be run: {error}") from error
        finally:
            (scratch / "variables.json").unlink()
        if status is None:
            # A repair continues in its own process, which would be killed if the unit ended now.
            wait_until(lambda: not any(map(lock.is_held, account.state_directory().glob("sandboxes/*/lock"))), seconds)
            raise BrokenCheckoutError(f"it did not end in {seconds} s")
        return status


def _mark_unsafe(value: Any) -> Any:
    """Mark the strings that contain template braces as unsafe, so that Ansible does not evaluate them."""
    if isinstance(value, dict):
        return {key: _mark_unsafe(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_mark_unsafe(item) for item in value]
    return {"__ansible_unsafe": value} if isinstance(value, str) and re.search("{[{%#]", value) else value


def _check_report(report: dict[str, Any]) -> frozenset[str]:
    """Raise BrokenCheckoutError if a report shows that the checkout is broken. Return its ambiguous error codes."""
    if not report["hosts"]:
        raise BrokenCheckoutError("it matched no host")
    if not all(run["finished"] for run in report["runs"]):
        raise BrokenCheckoutError("it did not reach its end")
    errors = [error for host in report["hosts"] for error in host["problems"]]
    errors += [sandbox["error"] for host in report["hosts"] for sandbox in host["sandboxes"] if sandbox["error"]]
    for error in errors:
        if error["code"] in _CHECKOUT_CODES:
            raise BrokenCheckoutError(f"{error['code']}: {error['msg']}")
    return _AMBIGUOUS_CODES & {error["code"] for error in errors}
