# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Runs a module as Ansible does, without packing it anew at every run. meta/runtime.yml sends the modules here."""

from __future__ import annotations

from typing import Any

from ansible.plugins.action import normal

from ..plugin_utils._payloads import kept_between_runs


class ActionModule(normal.ActionModule):  # type: ignore[misc]
    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> Any:
        with kept_between_runs(self._task.action.rpartition(".")[2]):
            return super().run(tmp, task_vars)
