# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: _summary
short_description: Say in a line what became of each sandbox
version_added: 0.1.0
author: The lifeboat.recovery authors (!UNKNOWN)
description:
  - Private to the collection's roles and playbooks. It can change in any release.
options:
  _input:
    description: Results of a loop of M(lifeboat.recovery.sandbox_recover).
    type: list
    elements: dict
"""

EXAMPLES = r"""
lines: "{{ calls.results | lifeboat.recovery._summary }}"
"""

RETURN = r"""
_value:
  description: A line for each sandbox, and for each fault that may have hidden one.
  type: list
  elements: str
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

Result = Mapping[str, Any]


def _trouble(error: Result) -> str:
    return f"{error['msg']} [{error['code']}]. {error['hint']}"


def _outcome(sandbox: Result) -> str:
    actions = ", ".join(action["action"] for action in sandbox["actions"])
    line = f"{sandbox['outcome']}{f' ({actions})' if actions else ''} in {sandbox['seconds']:.1f} s"
    return f"{line}: {_trouble(sandbox['error'])}" if sandbox["error"] else line


def _lines(call: Result) -> Iterator[str]:
    for sandbox in call.get("sandboxes", ()):
        yield f"{sandbox['name']}: {_outcome(sandbox)}"
        yield from (f"    {command}" for command in (sandbox["error"] or {}).get("commands", ()))
    is_explained = any(sandbox["error"] for sandbox in call.get("sandboxes", ()))
    if (call.get("failed") or call.get("unreachable")) and not is_explained:
        yield _trouble(call["error"]) if "error" in call else str(call.get("msg"))


def summary(calls: Sequence[Result]) -> list[str]:
    return [line for call in calls for line in _lines(call)] or ["No sandboxes."]


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {"_summary": summary}
