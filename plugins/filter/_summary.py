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
    description:
      - Results of a loop of M(lifeboat.recovery.sandbox_info), M(lifeboat.recovery.sandbox_recover) or
        M(lifeboat.recovery.sandbox).
    type: list
    elements: dict
  state:
    description: For M(lifeboat.recovery.sandbox), the state that was asked for.
    type: str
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


def _trouble(error: Result, next_step: str = "") -> str:
    return f"{error['msg']} [{error['code']}]. {next_step or error['hint']}"


def _commands(error: Result | None) -> list[str]:
    return [f"    {command}" for command in (error or {}).get("commands", ())]


def _outcome(sandbox: Result) -> str:
    actions = ", ".join(action["action"] for action in sandbox["actions"])
    line = f"{sandbox['outcome']}{f' ({actions})' if actions else ''} in {sandbox['seconds']:.1f} s"
    return f"{line}: {_trouble(sandbox['error'])}" if sandbox["error"] else line


def _finding(sandbox: Result) -> str:
    if sandbox["healthy"] or sandbox["stopped"]:
        return "healthy" if sandbox["healthy"] else "stopped on purpose"
    # Saving alone repairs nothing, so the hint is still the next step.
    has_repair = sandbox["plan"] not in ([], ["save"])
    return _trouble(sandbox["error"], f"Recover would try: {', '.join(sandbox['plan'])}." if has_repair else "")


def _lines(call: Result) -> Iterator[str]:
    for sandbox in call.get("sandboxes", ()):
        yield f"{sandbox['name']}: {_outcome(sandbox) if 'outcome' in sandbox else _finding(sandbox)}"
        yield from _commands(sandbox["error"])
        yield from (f"    note: {found['msg']} [{found['code']}]" for found in sandbox.get("findings", ()))
    yield from (f"note: {found['msg']} [{found['code']}]" for found in call.get("host", {}).get("findings", ()))
    yield from map(_trouble, call.get("host", {}).get("problems", ()))
    if call.get("failed") and not any(sandbox["error"] for sandbox in call.get("sandboxes", ())):
        yield _trouble(call["error"]) if "error" in call else str(call.get("msg"))


def _transition(call: Result, state: str) -> Iterator[str]:
    label = call[call["ansible_loop_var"]]["label"]
    if call.get("failed"):
        yield from (f"{label}: {line}" for line in _lines(call))
        yield from _commands(call.get("error"))
    else:
        actions = ", ".join(action["action"] for action in call["actions"])
        yield f"{label}: {state} ({actions})" if actions else f"{label}: already {state}"


def summary(calls: Sequence[Result], state: str = "") -> list[str]:
    lines = (line for call in calls for line in (_transition(call, state) if state else _lines(call)))
    return list(lines) or ["No sandboxes."]


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {"_summary": summary}
