"""Implement the `_choose` module, which turns labels, or the name of a lost host, into the names of sandboxes."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ...backups.sources import Sources, remotes_by_name
from ...core.call_result import CallResult
from ...core.errors import Code, Failure
from ...core.parsing import times
from ...core.text import some_of
from ...restore import other_host
from ...restore.other_host import Incoming
from ...sandbox.discovery.finder import SandboxFinder
from ...sandbox.discovery.inventory import plain_names
from ...sandbox.options import Options
from ...state.format.reader import Backup
from ...state.store import catalog
from ...state.store.catalog import BackupQuery, CatalogEntry
from ...state.store.tempdir import temporary_directory


def run(options: Options, report: CallResult, params: dict[str, Any]) -> None:
    """Return the chosen names, each after those that it depends on."""
    finder = SandboxFinder(options, report)
    report.results.update(names=[], notes=[], lacking=[])
    if params["source_host"]:
        _choose_from_host(finder, params)
        return
    names = plain_names(finder.engine, options.container_labels)
    found = {container.name: container for container in map(finder.engine.named, names) if container}
    report.results["names"] = [*(name for name in names if name not in found), *other_host.in_dependency_order(found)]
    if not names:
        report.results["notes"].append(f"no container has {' and '.join(options.container_labels)}")


def _choose_from_host(finder: SandboxFinder, params: dict[str, Any]) -> None:
    results = finder.report.results
    if not params["is_only_host"]:
        message = f"each host of this run would get the sandboxes of {params['source_host']}"
        raise Failure(Code.INVALID_INPUT, message, hint="Choose the one host that is to have them with --limit.")
    with temporary_directory(finder.options.store) as scratch:
        backups, known_ids = _newest_backups(finder, params, scratch)
        found = other_host.incoming(finder, backups)
        done = [each.sandbox.name for each in found if _is_done(each, known_ids)]
        results["notes"] += [f"{name} was restored before, and is left as it is" for name in done]
        for each in found:
            if not (each.restored_ids & known_ids or _is_free(each)):
                hint = "To overwrite it, name it in lifeboat_names and set lifeboat_allow_other_identity."
                each.lacking.append(Failure(Code.RESTORE_CONFLICT, "this host has one of its own", hint=hint))
        raise_if_lacking(finder.report, other_host.check(found, params["paths_by_name"], may_pull=params["pull"]))
    results["names"] = [each.sandbox.name for each in found if each.sandbox.name not in done]


def _is_done(one: Incoming, known_ids: set[str]) -> bool:
    """Return whether an earlier run has restored and started it, and has not seen it fail."""
    has_failed = one.saved.backup.manifest.digest in one.sandbox.journal.failed_states
    return bool(one.existing and one.existing.has_run and one.restored_ids & known_ids) and not has_failed


def _is_free(one: Incoming) -> bool:
    """Return whether its name is free, or is that of a container that was made to be filled, as far as can be told."""
    if one.existing is None:
        return True
    return one.is_made_for_it(str(one.existing.raw.get("Created"))) and not one.sandbox.store().own()


def raise_if_lacking(report: CallResult, lacking: list[Failure]) -> None:
    """Put each failure into the result, and raise one that counts them."""
    report.results["lacking"] = [failure.describe() for failure in lacking]
    if lacking:
        count = "1 thing is" if len(lacking) == 1 else f"{len(lacking)} things are"
        raise Failure(Code.DEPENDENCY_MISSING, f"nothing was restored, since {count} lacking")


def _newest_backups(finder: SandboxFinder, params: dict[str, Any], scratch: Path) -> tuple[dict[str, Backup], set[str]]:
    """Return the newest backup of each of the host's sandboxes in restic, without its files, and the IDs of all."""
    options, host = finder.options, params["source_host"]
    if options.restic is None:
        raise Failure(Code.INVALID_INPUT, "another host's backups come from restic, so set the option `restic`")
    query = BackupQuery(before=times.moment(params["before"], "before") if params["before"] else None, host=host)
    remotes = remotes_by_name(options, finder.report)
    backups = {}
    for name, of_name in remotes.items():
        if matching := list(query.matching([CatalogEntry(each.facts.id, remote=each) for each in of_name])):
            remote = catalog.first_accepted(iter(matching))[0].remote
            if remote:
                backups[name] = Sources(options, finder.report, name).restic_backups.fetch_settings(
                    remote, scratch / name
                )
    if not backups:
        known = sorted({each.facts.host for of_name in remotes.values() for each in of_name})
        hint = f"It has backups from {some_of(known, 20)}." if known else "Check `restic.repository`."
        raise Failure(Code.BACKUP_NOT_FOUND, f"the restic repository has no backup {query}", hint=hint)
    return backups, {each.facts.id for of_name in remotes.values() for each in of_name if each.facts.host == host}
