# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: table
type: stdout
short_description: Show each host's progress, then the table, and nothing else
version_added: 1.1.0
author: The lifeboat.recovery authors (!UNKNOWN)
description:
  - Use it for the collection's playbooks, with C(ANSIBLE_STDOUT_CALLBACK=lifeboat.recovery.table).
  - A line of progress begins with the host's name. It says what was found, done or refused there.
  - Warnings, diffs, and the messages of your own C(debug) tasks are shown too. For more, use Ansible's own callback.
"""

EXAMPLES = r"""
# ANSIBLE_STDOUT_CALLBACK=lifeboat.recovery.table ansible-playbook -i inventory.yml lifeboat.recovery.status
"""

from collections.abc import Iterator, Mapping
from typing import Any

from ansible.plugins.callback import CallbackBase

from ..plugin_utils._report.wording import counted, plain

# A task's variable. With `table` its message is printed as it is. `table_outside_rollouts` and `unless_after_table`
# mark the tasks that would only repeat a table.
_SHOWN_AS = "__lifeboat_shown_as"


class CallbackModule(CallbackBase):  # type: ignore[misc]
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "stdout"
    CALLBACK_NAME = "lifeboat.recovery.table"

    def __init__(self) -> None:
        super().__init__()
        self._last_lines: dict[str, str] = {}
        self._is_in_rollout = False
        self._has_shown_table = False

    def _say(self, result: Any, text: str) -> None:
        """Print a line of progress, unless it repeats the host's last."""
        host = result._host.get_name()
        if self._last_lines.get(host) != text:
            self._last_lines[host] = text
            self._display.display(plain(f"{host}: {text}"))

    def _shown_as(self, result: Any) -> Any:
        shown_as = result._task.get_vars().get(_SHOWN_AS)
        is_repeat = {"table_outside_rollouts": self._is_in_rollout, "unless_after_table": self._has_shown_table}
        return "none" if is_repeat.get(shown_as) else shown_as

    def _progress(self, result: Any, *, is_ignored: bool = False) -> None:
        """Print what one call of a module has found or done, its warnings, and why it failed."""
        returned = result._result
        if "results" in returned or self._shown_as(result) == "none":
            return
        for line in _findings_and_actions(returned, is_planned=bool(result._task.check_mode)):
            self._say(result, line)
        for lacking in returned.get("lacking", ()) if not is_ignored else ():
            self._say(result, f"{lacking['msg']}. {lacking['hint']}")
        self._handle_warnings(returned)
        if returned.get("failed") and not is_ignored:
            self._say(result, f"failed: {returned.get('msg') or result._task.get_name()}")

    def v2_playbook_on_play_start(self, play: Any) -> None:
        self._is_in_rollout = "__lifeboat_goal" in play.get_vars()

    def v2_runner_on_ok(self, result: Any) -> None:
        message = result._result.get("msg")
        if self._shown_as(result) == "none":
            return
        if self._shown_as(result) and isinstance(message, list):
            self._display.display("\n".join([*([""] if self._last_lines else []), *map(str, message)]))
            self._has_shown_table = True
        elif result._task.action.rpartition(".")[2] == "debug" and "results" not in result._result:
            self._say(result, str(message if message is not None else _public(result._result)))
        else:
            self._progress(result)

    def v2_runner_item_on_ok(self, result: Any) -> None:
        self.v2_runner_on_ok(result)

    def v2_runner_on_failed(self, result: Any, ignore_errors: bool = False) -> None:
        result._result["failed"] = True
        self._progress(result, is_ignored=ignore_errors)

    def v2_runner_item_on_failed(self, result: Any) -> None:
        self.v2_runner_on_failed(result, bool(result._task.ignore_errors))

    def v2_runner_on_unreachable(self, result: Any) -> None:
        self._say(result, "does not answer")

    def v2_on_file_diff(self, result: Any) -> None:
        for call in result._result.get("results") or [result._result]:
            if call.get("changed") and (text := self._get_diff(call.get("diff") or [])):
                self._display.display(text)


def _public(returned: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: value for key, value in returned.items() if not key.startswith("_") and key not in ("changed", "failed")
    }


def _findings_and_actions(returned: Mapping[str, Any], *, is_planned: bool) -> Iterator[str]:
    sandboxes = returned.get("sandboxes") or ()
    if "host" in returned and all("due" in each for each in sandboxes):
        states = (f"{each['name']} is {_state(each)}" for each in sandboxes)
        yield ", ".join(states) if 0 < len(sandboxes) <= 3 else f"looked at {counted(len(sandboxes), 'sandbox')}"
    by_sandbox: dict[str, list[str]] = {}
    for action in returned.get("actions") or ():
        if isinstance(action, Mapping):
            by_sandbox.setdefault(f"{action['sandbox']}: " if action["sandbox"] else "", []).append(action["action"])
        else:
            yield str(action)
    for sandbox, actions in by_sandbox.items():
        yield f"{sandbox}{'would ' if is_planned else ''}{', '.join(actions)}"


def _state(sandbox: Mapping[str, Any]) -> str:
    if sandbox["healthy"] or sandbox["stopped"]:
        return "up" if sandbox["healthy"] else "stopped"
    return "down" if sandbox["container_id"] else "not there"
