"""Read what Ansible registered for a task: its calls, and why one failed."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from ...module_utils._lifeboat.core.text import one_line

Result = Mapping[str, Any]
Error = dict[str, Any]

_LONGEST_MESSAGE = 600
# What Ansible says when a host has no usable Python, or no way to become a user who is not root.
_UNPREPARED = re.compile(
    r"interpreter\b.*\bnot found|No python interpreters found|python[\d.]*: (command )?not found|requires Python"
    r"|SyntaxError|Failed to set permissions on the temporary files",
    re.IGNORECASE,
)
# How the filter that reads the variables refuses one: from ansible-core 2.19, and before it.
_WRONG_VARIABLE = re.compile(
    r"lifeboat\.recovery\._targets(?:' failed|\(.*AnsibleFilterError'>, original message): ([^\n]*)", re.DOTALL
)
# Before 2.19, this cause follows the whole template and the user's value, which can hold a credential.
_UNDEFINED_VARIABLE = re.compile(
    r"lifeboat\.recovery\._targets\(.*: ('[^']+' (?:is undefined|has no attribute '[^']+'))", re.DOTALL
)
# What Ansible says when the user to become does not exist.
_NO_SUCH_USER = "Failed to change ownership of the temporary files"


def error(code: str, message: str, hint: str, layer: str = "host") -> Error:
    """Return an error in the form that the modules return."""
    return {"code": code, "layer": layer, "msg": one_line(message)[:_LONGEST_MESSAGE], "hint": hint}


def calls_of(result: Result | None) -> list[Result]:
    """Return the calls of a task that were not skipped. A task that failed before its loop began counts as one."""
    calls = (result or {}).get("results", [result] if result else [])
    return [call for call in calls if not call.get("skipped")]


def unreachable(calls: list[Result]) -> str | None:
    """Return why the host was unreachable in one of the calls, or None if it never was."""
    return next((str(call.get("msg", "unreachable")) for call in calls if call.get("unreachable")), None)


def error_of(call: Result) -> Error:
    """Return a failed call's own error, or one that is made from Ansible's message."""
    if isinstance(call.get("error"), Mapping) and "code" in call["error"]:
        return dict(call["error"])
    output = " ".join(str(call[key]) for key in ("msg", "module_stderr", "module_stdout") if call.get(key))
    if _UNPREPARED.search(output):
        return error("host-unprepared", output, "Run `ansible-playbook lifeboat.recovery.host`.")
    if wrong := _WRONG_VARIABLE.search(output) or _UNDEFINED_VARIABLE.search(output):
        return error("task-failed", wrong[1], "Correct the variable and run again.")
    if _NO_SUCH_USER in output:
        return error("task-failed", output, "Check that the user in lifeboat_users exists on this host.")
    return error("task-failed", output or "a task failed", "Read the failed task above, or run again with -vvv.")
