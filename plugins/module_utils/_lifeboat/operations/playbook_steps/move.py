"""Implement the `_move` module: the steps of the playbook `move` that no public module takes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ...backups.sources import Sources
from ...core.call_result import CallResult
from ...core.errors import Code, Failure
from ...engine.container import STOPPED
from ...lifecycle import retirement
from ...openshell.containers import is_managed
from ...restore import new_container, other_host
from ...restore.other_host import Incoming
from ...sandbox import locking
from ...sandbox.discovery.finder import SandboxFinder
from ...sandbox.options import Options
from ...state.store.tempdir import temporary_directory
from .choose import raise_if_lacking


def run(options: Options, report: CallResult, params: dict[str, Any]) -> None:
    """Check the host that is to get the sandboxes, or take one container out of service or into it."""
    finder = SandboxFinder(options, report)
    if params["step"] == "check":
        _check(finder, params)
        return
    sandbox = finder.sandbox(params["name"])
    with locking.locked(sandbox):
        if params["step"] == "retire":
            report.results["restart_policy"] = retirement.retire(sandbox, sandbox.container())
        else:
            retirement.reinstate(sandbox, sandbox.container(), params["restart_policy"])


def _check(finder: SandboxFinder, params: dict[str, Any]) -> None:
    """Return the sandboxes in order, each with its container here, and whether it has moved already."""
    options, report = finder.options, finder.report
    if options.restic is None:
        raise Failure(Code.INVALID_INPUT, "a move goes through restic, so give both hosts the option `restic`")
    with temporary_directory(options.store) as scratch:
        backups = {}
        for name, backup_id in params["backup_ids"].items():
            sources = Sources(options, report, name)
            remote = next((each for each in sources.remotes() if each.facts.id == backup_id), None)
            if remote is None:
                message = f"this host's restic repository lacks backup {backup_id} of {name}"
                raise Failure(Code.BACKUP_NOT_FOUND, message, hint="Give both hosts the same `restic`.")
            backups[name] = sources.restic_backups.fetch_settings(remote, scratch / name)
        found = other_host.incoming(finder, backups)
        for each in found:
            each.lacking += _in_the_way(each, may_overwrite=params["may_overwrite"])
            each.lacking += _left_behind(each)
        raise_if_lacking(report, other_host.check(found, params["paths_by_name"], may_pull=params["pull"]))
        report.results["sandboxes"] = [
            {
                "name": each.sandbox.name,
                "container_id": each.existing and each.existing.id,
                "has_moved": _has_moved(each),
            }
            for each in found
        ]


def _has_moved(one: Incoming) -> bool:
    """Return whether it runs here on the very state that the other host still has."""
    return bool(one.existing and one.existing.run_state != STOPPED and one.saved.backup.id in one.restored_ids)


def _in_the_way(one: Incoming, *, may_overwrite: bool) -> Iterator[Failure]:
    """Yield why the container of that name that is here must not be filled."""
    existing, saved = one.existing, one.saved.settings
    if existing is None or _has_moved(one):
        return
    is_interrupted_restore = not existing.has_run and bool(one.restored_ids)
    if not (may_overwrite or is_interrupted_restore or retirement.is_retired(one.sandbox, existing)):
        hint = "If it was made to be filled, set lifeboat_allow_other_identity. Its state then goes into a safety copy."
        yield Failure(Code.RESTORE_CONFLICT, "this host has one of its own", hint=hint)
    elif not one.sandbox.owner.traits.has_phases:
        image_id = new_container.image_for(one.sandbox.engine, one.saved.backup)
        if (existing.image_id, existing.config_fingerprint[1:]) != (image_id, saved.config_fingerprint[1:]):
            message = "this host has one with another image or other settings"
            yield Failure(Code.RESTORE_CONFLICT, message, hint="Save it, then remove it and its volumes.")


def _left_behind(one: Incoming) -> Iterator[Failure]:
    """Yield the volumes that would arrive empty, though the user has not excluded them."""
    # OpenShell makes volumes of its own.
    for name, top in () if is_managed(one.saved.settings.labels) else one.saved.volumes.items():
        if not (one.saved.has_state_in(top) or one.saved.backup.manifest.scope.is_excluded(top)):
            hint = f"Add {top} to `paths` to take it along, or to `excludes` to leave it."
            yield Failure(Code.STATE_PATH_INVALID, f"the volume {name} is not in its backup", hint=hint)
