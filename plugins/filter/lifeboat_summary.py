# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: lifeboat_summary
short_description: Summarize the outcome of each sandbox, problems first
version_added: 1.0.0
author: The lifeboat.recovery authors (!UNKNOWN)
description:
  - It gives the table that the playbooks print, with the next command for each problem.
positional: _input, host
options:
  _input:
    description:
      - A report, or C(lifeboat_results), or what M(lifeboat.recovery.sandbox_info) or
        M(lifeboat.recovery.sandbox_recover) registered, in a loop or not.
    type: raw
    required: true
  host:
    description: For results, the host that the commands are to name. Without it they have no C(--limit).
    type: str
"""

EXAMPLES = r"""
lines: "{{ lifeboat_results | lifeboat.recovery.lifeboat_summary(inventory_hostname) }}"
"""

RETURN = r"""
_value:
  description: The lines of the table.
  type: list
  elements: str
"""

from collections.abc import Callable
from typing import Any

from ..plugin_utils._filtering import is_report, public_filter
from ..plugin_utils._fleet.module_results import entry_of
from ..plugin_utils._report import table
from ..plugin_utils._report.model import build, checked, new_run


@public_filter
def lifeboat_summary(value: Any, host: str = "") -> list[str]:
    """Return the lines of the table for a report, or for one host's module results."""
    if is_report(value):
        return table.lines(checked(value, "the input"))
    return table.lines_of_one_host(build([new_run("recover")], [entry_of(value, host)]))


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {"lifeboat_summary": lifeboat_summary}
