"""Check that a task runs as the user who owns the sandboxes.

Ansible's variables for `become` take precedence over a task's keywords, so the task could run as somebody else.
"""

from __future__ import annotations

from typing import Any

from ansible.errors import AnsibleActionFail
from ansible.plugins.action import normal


def require_owner(action: Any, owner: Any) -> None:
    """Raise AnsibleActionFail if an owner is named and the action would run as another user."""
    if not owner:
        return
    if action._connection.become:
        user = action.get_become_option("become_user")
        remedy = "Unset ansible_become_user"
    else:
        # A local connection ignores the remote user. If ssh's own configuration names the user, it is not known here.
        user = getattr(action._connection, "default_user", None) or action._play_context.remote_user
        remedy = "Unset ansible_become"
    if user and str(user) != str(owner):
        raise AnsibleActionFail(f"the tasks of {owner} would run as {user}. {remedy} for this host")


class OwnerCheckingAction(normal.ActionModule):  # type: ignore[misc]
    """Run a module as Ansible does, after checking the user of the subject that the task loops over.

    Each role and playbook begins with such a loop, and continues only with the subjects that passed it.
    """

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> Any:
        require_owner(self, (task_vars or {}).get("__lifeboat_subject", {}).get("user"))
        return super().run(tmp, task_vars)
