#!/usr/bin/python
# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _watch
short_description: Install or remove one owner's watch, or backup timer
version_added: 1.0.0
author: The lifeboat.recovery authors (!UNKNOWN)
description:
  - Private to the roles C(lifeboat.recovery.watch) and C(lifeboat.recovery.backup). It can change in any release.
options:
  step:
    description: V(system) runs as root, and the others as the owner.
    type: str
    choices: [check, system, user, backup]
    required: true
  state:
    description: The state to reach.
    type: str
    choices: [present, absent]
    required: true
  variables:
    description:
      - The role's variables, with only this owner's sandboxes, as JSON in base64.
      - They can hold credentials. Given as a dictionary, each of their numbers too would be blanked in the result.
    type: str
    required: true
  owner:
    description: For O(step=system), the owner's name.
    type: str
  program:
    description: For O(step=user) and O(step=backup), the collection as a zip that Python can run, in base64.
    type: str
attributes:
  check_mode:
    support: full
    description: It reports what it would change.
  diff_mode:
    support: partial
    description: It shows the units, and not the settings, which can hold credentials.
"""

EXAMPLES = r"""
- name: Use the role instead
  ansible.builtin.include_role:
    name: lifeboat.recovery.watch
"""

RETURN = r"""
owner:
  description: The user that it ran as.
  type: str
  returned: for O(step=check)
has_system_side:
  description: Whether root has anything to do for this owner.
  type: bool
  returned: for O(step=check)
actions:
  description: What was done or, in check mode, would be.
  type: list
  elements: str
  returned: always
"""

import base64
import json
import os
import sys
from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator

from ..module_utils import _bytecode  # noqa: F401  # pylint: disable=unused-import
from ..module_utils._lifeboat.core.call_result import CallResult
from ..module_utils._lifeboat.core.errors import Code, Failure
from ..module_utils._lifeboat.host import account
from ..module_utils._lifeboat.watch.install import backup_timer, requirements, system_unit, user_units
from ..module_utils._lifeboat.watch.install.file_changes import FileChanges
from ..module_utils._lifeboat.watch.settings import WatchSettings
from ..module_utils._specs import BACKOFF, CONNECTION, HEALTH, SAVING, STATE, Spec

_TARGET = {
    **CONNECTION,
    **STATE,
    **HEALTH,
    **BACKOFF,
    **{name: {"type": "str"} for name in ("name", "container_id")},
    "container_labels": {"type": "list", "elements": "str"},
    **{name: {"type": "bool"} for name in ("allow_recreate", "allow_rebuild")},
}
_HEALED_TARGET = {
    **_TARGET,
    "allow_recreate": {"type": "bool", "default": True},
    "allow_rebuild": {"type": "bool", "default": False},
}


def _with_defaults(spec: Spec, entry: dict[str, Any]) -> dict[str, Any]:
    """Validate an entry and fill in its defaults. The units that stop, forward and back up run without Ansible."""
    checked = ArgumentSpecValidator(spec).validate(entry)
    if checked.error_messages:
        raise Failure(Code.INVALID_INPUT, checked.error_messages[0])
    return dict(checked.validated_parameters)


def _entries(variables: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the options of each named sandbox, or the shared options if none is named. Labels narrow both."""
    named = variables["lifeboat_sandboxes"]
    if labels := variables.get("lifeboat_container_labels"):
        return [{**entry, "container_labels": labels} for entry in (*(named or ()), variables["lifeboat_options"])]
    return [variables["lifeboat_options"]] if named is None else list(named)


def _settings(variables: dict[str, Any]) -> WatchSettings:
    """Return the validated settings of an owner's watch."""
    backoff = variables["lifeboat_watch_backoff"]
    targets = [_with_defaults(_HEALED_TARGET, {"backoff": backoff, **entry}) for entry in _entries(variables)]
    ansible_dir = requirements.find_ansible(variables.pop("lifeboat_watch_ansible_dir"))
    settings = WatchSettings(variables, targets, sys.executable, ansible_dir)
    settings.check()
    return settings


def _set_backup_timer(changes: FileChanges, variables: dict[str, Any], program: bytes, *, is_wanted: bool) -> None:
    """Add the sandboxes to the owner's backup timer, or remove them from it."""
    # A label is taken once, and a pin lapses at the first recreate.
    entries = ({**entry, "label": None, "container_id": None} for entry in _entries(variables))
    checks = {key: variables[key] for key in ("check_every", "check_start")}
    spec = {
        **_TARGET,
        **SAVING,
        "label": {"type": "str"},
        "check_every": {"type": "str"},
        "check_start": {"type": "bool"},
    }
    targets = [_with_defaults(spec, {**entry, **checks}) for entry in entries]
    settings = backup_timer.settings_for(targets, variables, sys.executable)
    if is_wanted:
        backup_timer.install(changes, settings, program, str(variables["schedule"]), int(variables["jitter"]))
    else:
        backup_timer.remove(changes, settings, program)


def _take_step(params: dict[str, Any], report: CallResult) -> None:
    """Run the step that the option `step` names."""
    variables = json.loads(base64.b64decode(params["variables"]))
    is_wanted = params["state"] == "present"
    changes = FileChanges(report, params["owner"] or account.user_name())
    if params["step"] == "check":
        if is_wanted:
            settings = _settings(variables)
            requirements.check(settings.ansible_dir, with_git=bool(variables["lifeboat_watch_repository"]))
            user_units.check_units_reach_engines(settings)
        has_system_side = user_units.has_login_manager() and (is_wanted or system_unit.unit_file(os.geteuid()).exists())
        report.results.update(owner=account.user_name(), has_system_side=has_system_side)
    elif params["step"] == "backup":
        _set_backup_timer(changes, variables, base64.b64decode(params["program"]), is_wanted=is_wanted)
    elif params["step"] == "system" and is_wanted:
        system_unit.install(changes, params["owner"], int(variables["lifeboat_watch_stop_timeout"]))
    elif params["step"] == "system":
        system_unit.remove(changes, params["owner"])
    elif is_wanted:
        user_units.install(changes, _settings(variables), base64.b64decode(params["program"]))
    else:
        user_units.remove(changes)


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            "step": {"type": "str", "choices": ["check", "system", "user", "backup"], "required": True},
            "state": {"type": "str", "choices": ["present", "absent"], "required": True},
            "variables": {"type": "str", "required": True, "no_log": True},
            "owner": {"type": "str"},
            "program": {"type": "str", "no_log": True},
        },
        supports_check_mode=True,
    )
    report = CallResult(check_mode=module.check_mode)
    try:
        account.unset_inherited_home()
        _take_step(module.params, report)
    except Failure as failure:
        report.results.update(failed=True, msg=failure.message, error=failure.describe())
    for warning in report.warnings:
        module.warn(warning)
    actions = [f"{action['action']} {action['detail']}" for action in report.actions]
    module.exit_json(
        **report.results, changed=bool(actions), actions=actions, diff=report.diffs if module._diff else []
    )


if __name__ == "__main__":
    main()
