# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: _excluded
short_description: Find the hosts whose diagnosis a condition on the playbook's import has skipped
version_added: 1.0.0
author: The lifeboat.recovery authors (!UNKNOWN)
description:
  - Private to the collection's roles and playbooks. It can change in any release.
options:
  _input:
    description: The value of C(hostvars).
    type: dict
"""

EXAMPLES = r"""
patterns: "{{ ['all'] + hostvars | lifeboat.recovery._excluded }}"
"""

RETURN = r"""
_value:
  description: For each, a pattern that leaves it out.
  type: list
  elements: str
"""

from collections.abc import Callable, Mapping
from typing import Any


def _is_excluded(diagnosis: Mapping[str, Any]) -> bool:
    """Return whether the diagnosis was skipped by the user's condition, and not by the task's own."""
    conditions = [str(call.get("false_condition")) for call in diagnosis.get("results", ())]
    return bool(diagnosis.get("skipped")) and not any("__lifeboat_subject" in condition for condition in conditions)


def excluded(hostvars: Mapping[str, Any]) -> list[str]:
    """Return a negated pattern for each host that a `when` on the playbook's import excludes."""
    return [f"!{name}" for name in hostvars if _is_excluded(hostvars[name].get("__lifeboat_seen") or {})]


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {"_excluded": excluded}
