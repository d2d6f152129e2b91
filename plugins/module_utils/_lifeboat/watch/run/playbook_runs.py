"""Run one copy's playbooks on this host, and tell a copy that is broken from a sandbox that is."""

from __future__ import annotations

import json
import os
import platform
import re
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...core.io.durable import make_private_folder, replace_file
from ...core.retry import wait_until
from ...host import account, lock
from ..settings import Settings
from ..watch_paths import WatchPaths
from . import process_group, repository
from .checkouts import Copy

_FAULTS_OF_THE_COPY = ("task-failed", "internal-error", "host-lost", "host-offline")
UNREADABLE_JOURNAL = frozenset({"format-unsupported", "journal-corrupt"})
_FAULTS_OF_EITHER = UNREADABLE_JOURNAL | {"invalid-input", "host-unprepared", "sdk-missing"}
_REPORT_FILES = ("report.json", "report.html")


class Broken(Exception):
    """The copy did not do its work, whatever the state of the sandboxes."""


@dataclass(frozen=True)
class Outcome:
    is_well: bool
    # Error codes that may be the copy's fault or the host's. Only another copy's run can tell.
    doubts: frozenset[str]


def utf8_locale() -> dict[str, str]:
    """Ansible refuses to start in any other, and a manager may have none."""
    return {"LC_ALL": "C.UTF-8"}


class Runs:
    def __init__(self, places: WatchPaths, settings: Settings) -> None:
        self._places, self._settings = places, settings
        self._reports = places.scratch / "report"

    def heal(self, copy: Copy, notes: Sequence[str], *, pull: bool = False, at_once: bool = False) -> Outcome:
        """With `pull`, ansible-pull makes the copy first. With `at_once`, an earlier repair causes no delay."""
        shutil.rmtree(self._reports, ignore_errors=True)
        given = self._settings.variables
        backoff = {**self._settings.own("backoff"), **({"delay": 0} if at_once else {})}
        variables = {
            **{name: value for name, value in given.items() if not name.startswith("lifeboat_watch_")},
            "lifeboat_options": {"backoff": backoff, **given["lifeboat_options"]},
            "lifeboat_report_dir": str(self._reports),
            "lifeboat_notes": list(notes),
        }
        status = self._run(copy, "recover", variables, pull)
        try:
            doubts = _judge(json.loads((self._reports / "report.json").read_bytes()))
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise Broken(f"it ended with status {status} and left no report") from error
        return Outcome(status == 0, doubts)

    def renew_units(self, copy: Copy) -> None:
        own = {"lifeboat_watch_system": "never", "lifeboat_watch_ansible_dir": self._settings.ansible_dir}
        if status := self._run(copy, "watch", {**self._settings.variables, **own}, pull=False):
            raise Broken(f"it ended with status {status}")

    def publish_report(self) -> None:
        """Only now, so that the report of a copy that was given up never stands for the host."""
        folder = Path.home() / ".local/state/lifeboat/reports"
        make_private_folder(folder)
        for name in _REPORT_FILES:
            if (self._reports / name).exists():
                replace_file(folder / name, (self._reports / name).read_bytes())
            else:
                # An old one would pass for the present state.
                (folder / name).unlink(missing_ok=True)

    def _run(self, copy: Copy, playbook: str, variables: dict[str, Any], pull: bool) -> int:
        scratch, seconds = self._places.scratch, self._settings.seconds("heal_timeout")
        make_private_folder(scratch)
        variables = {**variables, "ansible_python_interpreter": sys.executable}
        replace_file(scratch / "variables.json", json.dumps(_as_text(variables)).encode())
        # The user's own configuration is for other hosts, and may ask for a password or for root.
        replace_file(scratch / "ansible.cfg", b"[defaults]\nnocolor = true\n[connection]\npipelining = true\n")
        source = ["--url", self._places.mirror.as_uri(), "--checkout", repository.BRANCH]
        argv = [
            os.path.join(self._settings.ansible_dir, "ansible-pull" if pull else "ansible-playbook"),
            *([*source, "--directory", str(copy.collection)] if pull else ["--connection", "local"]),
            *("--inventory", f"{platform.node()},", "--extra-vars", f"@{scratch / 'variables.json'}"),
            f"playbooks/{playbook}.yml",
        ]
        env = {"ANSIBLE_CONFIG": str(scratch / "ansible.cfg"), "ANSIBLE_COLLECTIONS_PATH": str(copy.root)}
        try:
            setting = {"env": {**os.environ, **env, **utf8_locale()}, "cwd": scratch if pull else copy.collection}
            status = process_group.run(argv, seconds, **setting)
        except OSError as error:
            raise Broken(f"Ansible cannot be run: {error}") from error
        finally:
            (scratch / "variables.json").unlink()
        if status is None:
            # A repair goes on in a process of its own, which the end of the unit would kill.
            wait_until(lambda: not any(map(lock.is_held, account.state_folder().glob("sandboxes/*/lock"))), seconds)
            raise Broken(f"it did not end in {seconds} s")
        return status


def _as_text(value: Any) -> Any:
    """Ansible would take braces in a variable for a template."""
    if isinstance(value, dict):
        return {key: _as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_text(item) for item in value]
    return {"__ansible_unsafe": value} if isinstance(value, str) and re.search("{[{%#]", value) else value


def _judge(report: dict[str, Any]) -> frozenset[str]:
    if not report["hosts"]:
        raise Broken("it matched no host")
    if not all(run["finished"] for run in report["runs"]):
        raise Broken("it did not reach its end")
    errors = [error for host in report["hosts"] for error in host["problems"]]
    errors += [sandbox["error"] for host in report["hosts"] for sandbox in host["sandboxes"] if sandbox["error"]]
    for error in errors:
        if error["code"] in _FAULTS_OF_THE_COPY:
            raise Broken(f"{error['code']}: {error['msg']}")
    return _FAULTS_OF_EITHER & {error["code"] for error in errors}
