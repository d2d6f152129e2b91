# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

"""Make the table of the playbook `backups` on the controller. plugins/modules/_backup_table.py documents it."""

from __future__ import annotations

from typing import Any

from ansible.errors import AnsibleActionFail
from ansible.plugins.action import ActionBase

from ..plugin_utils._fleet import check_variables
from ..plugin_utils._fleet.backup_table import BackupTable
from ..plugin_utils._fleet.variables import unwrapped
from ..plugin_utils._unsafe import mark_unsafe


class ActionModule(ActionBase):  # type: ignore[misc]
    _requires_connection = False

    def run(self, tmp: None = None, task_vars: Any = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        try:
            check_variables.check(task_vars)
        except ValueError as error:
            raise AnsibleActionFail(str(error)) from None
        if self._task.args.get("only_check"):
            return {"changed": False}
        table = BackupTable(str(self._task.args["action"]))
        for name in task_vars["ansible_play_hosts_all"]:
            own = task_vars["hostvars"][name]
            table.add_host(
                name, *(unwrapped(own.get(f"__lifeboat_{each}")) for each in ("chosen", "listed", "fetched"))
            )
        result = mark_unsafe({"lines": table.lines(), "has_failed": table.has_failed})
        return {"changed": False, "_ansible_verbose_override": True, **result}
