# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: lifeboat_merge
short_description: Merge reports into one
version_added: 1.0.0
author: The lifeboat.recovery authors (!UNKNOWN)
description:
  - The newest entry of each host wins. What the newer run could not see, because the host was offline or the sandbox
    is another user's, is kept from the older.
  - Hosts that call themselves C(localhost) are told apart by their C(hostname).
positional: _input, others
options:
  _input:
    description: A report, or a list of reports.
    type: raw
    required: true
  others:
    description: Any number of further reports or lists.
    type: raw
"""

EXAMPLES = r"""
fleet: "{{ [east, lookup('file', 'west/report.json') | from_json] | lifeboat.recovery.lifeboat_merge }}"
"""

RETURN = r"""
_value:
  description: One report.
  type: dict
"""

from collections.abc import Callable
from typing import Any

from ..plugin_utils._filtering import public_filter
from ..plugin_utils._report.merging import merge
from ..plugin_utils._report.model import checked
from ..plugin_utils._report.schema import Entry, is_list


@public_filter
def lifeboat_merge(*given: Any) -> Entry:
    """Validate reports, or lists of them, and return them merged into one."""
    reports = [report for each in given for report in (each if is_list(each) else [each])]
    return merge([checked(report, f"item {index}") for index, report in enumerate(reports)])


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {"lifeboat_merge": lifeboat_merge}
