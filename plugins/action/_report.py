# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

"""Merge, write and publish reports on the controller. plugins/modules/_report.py documents the options."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ansible.errors import AnsibleActionFail
from ansible.plugins.action import ActionBase
from ansible.utils.display import Display

from ..plugin_utils._invocation import invocation_of
from ..plugin_utils._report import artifacts, collecting, files, table
from ..plugin_utils._report.advice import Invocation
from ..plugin_utils._report.merging import merge
from ..plugin_utils._report.schema import Entry, ReportError
from ..plugin_utils._report.wording import plain
from ..plugin_utils._unsafe import mark_unsafe

_SPEC = {
    "reports": {"type": "raw"},
    "run": {"type": "str"},
    "published": {"type": "bool", "default": False},
    "collected": {"type": "dict", "default": {}},
    "directory": {"type": "str"},
    "cumulative": {"type": "bool", "default": False},
}


class ActionModule(ActionBase):  # type: ignore[misc]
    _requires_connection = False

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> Any:
        super().run(tmp, task_vars)
        _result, arguments = self.validate_argument_spec(_SPEC)
        try:
            report = merge(_reports(arguments, task_vars or {}))
        except ReportError as error:
            raise AnsibleActionFail(mark_unsafe(plain(str(error)))) from None
        invocation = invocation_of(arguments["run"])
        lines = [*table.lines(report, invocation), *_save(report, arguments, invocation)]
        stats = {"data": artifacts.of(report), "per_host": False, "aggregate": False}
        result = mark_unsafe({"lines": lines, "summary": report["summary"], "ansible_stats": stats})
        # At -v, Ansible would print the whole report. A failure is raised, and so still shows.
        return {"changed": False, "_ansible_verbose_override": True, **result}


def _reports(arguments: Entry, variables: Entry) -> list[Entry]:
    """Return the reports to merge: those given, published and collected, or else the one that was last written."""
    reports = list(files.gather(arguments["reports"], "lifeboat_reports", _missing))
    if arguments["published"]:
        # The variables as they are stored, so that nothing in them is evaluated.
        reports += artifacts.among(variables, mark_unsafe)
    reports += collecting.reports_of(arguments["collected"])
    if not reports and not arguments["reports"] and arguments["directory"]:
        reports += files.gather(arguments["directory"], "lifeboat_report_dir", lambda _directory: None)
    if not reports:
        raise ReportError("there is no report: name some in lifeboat_reports, or run lifeboat.recovery.status first")
    return reports


def _missing(source: str) -> None:
    """Fail for a path that has no report, and warn of a glob that matches none."""
    if not files.is_glob(source):
        raise ReportError(f"lifeboat_reports names {source}, and there is no report there")
    Display().warning(plain(f"no report matches {source}"))


def _save(report: Entry, arguments: Entry, invocation: Invocation) -> list[str]:
    """Write the report's files, and return the lines that say where. A failure is only a warning."""
    if not arguments["directory"]:
        return []
    try:
        data, page = files.write(report, Path(arguments["directory"]), invocation, cumulative=arguments["cumulative"])
    except (OSError, ReportError) as error:
        line = plain(f"The report was not written to {arguments['directory']}: {error}")
        Display().warning(line)
        return [line]
    return [plain(f"Report: {page} and {data.name}")]
