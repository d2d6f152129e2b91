# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

"""Run the module `_watch`, after checking that the task runs as the sandboxes' user.

Without an action of its own, a module whose name begins with an underscore also makes ansible-core 2.16 warn.
"""

from __future__ import annotations

from typing import Any

from ansible.plugins.action import normal

from ..plugin_utils._owners import require_owner

# The steps that an owner takes, and the variable that names the owner.
_OWNERS = {"check": "__lifeboat_watch_owner", "user": "__lifeboat_watch_owner", "backup": "__lifeboat_owner"}


class ActionModule(normal.ActionModule):  # type: ignore[misc]
    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> Any:
        if owner := (task_vars or {}).get(_OWNERS.get(self._task.args.get("step"), "")):
            require_owner(self, self._templar.template(owner)["user"])
        return super().run(tmp, task_vars)
