#!/usr/bin/python
# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _move
short_description: Check the host that sandboxes move to, or retire or reinstate a container
version_added: 1.1.0
author: The lifeboat.recovery authors (!UNKNOWN)
description:
  - Private to the collection's roles and playbooks. It can change in any release.
options:
  name:
    description: The sandbox to retire or reinstate.
    type: str
  step:
    description: What to do.
    type: str
    choices: [check, retire, reinstate]
    required: true
  backup_ids:
    description: For O(step=check), the ID of a backup in restic for each name.
    type: dict
    default: {}
  restart_policy:
    description: For O(step=reinstate), the policy as the engine takes it. By default the one that it had.
    type: dict
  may_overwrite:
    description: For O(step=check), whether a container of the same name may be filled.
    type: bool
    default: false
  paths_by_name:
    description: The option C(paths) of each sandbox. Under the key V(*) is that of those that have no entry.
    type: dict
    default: {}
  pull:
    description: Whether to pull the images that the engine lacks.
    type: bool
    default: false
attributes:
  check_mode:
    support: full
  diff_mode:
    support: none
extends_documentation_fragment:
  - lifeboat.recovery._connection
"""

EXAMPLES = r"""
- name: Keep a container that has moved away from starting at the next boot
  lifeboat.recovery._move:
    step: retire
    name: notes
"""

RETURN = r"""
sandboxes:
  description: In order, each with its C(name), C(container_id) and C(has_moved).
  type: list
  elements: dict
  returned: for O(step=check)
restart_policy:
  description: The policy that it had.
  type: dict
  returned: for O(step=retire)
lacking:
  description: All that keeps the sandboxes from being restored here, each in the form of an error.
  type: list
  elements: dict
  returned: if the backups were found
actions:
  description: What was done or, in check mode, would be.
  returned: always
  type: list
  elements: dict
"""

from ansible_collections.lifeboat.recovery.plugins.module_utils._module import run_module

from ..module_utils._lifeboat.operations.playbook_steps import move


def main() -> None:
    run_module(
        move.run,
        {
            "name": {"type": "str"},
            "step": {"type": "str", "choices": ["check", "retire", "reinstate"], "required": True},
            "backup_ids": {"type": "dict", "default": {}},
            "restart_policy": {"type": "dict"},
            "may_overwrite": {"type": "bool", "default": False},
            "paths_by_name": {"type": "dict", "default": {}},
            "pull": {"type": "bool", "default": False},
        },
    )


if __name__ == "__main__":
    main()
