#!/usr/bin/python
# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _backups
short_description: List, verify, drill or remove backups, or list or extract their files
version_added: 1.1.0
author: The lifeboat.recovery authors (!UNKNOWN)
description:
  - Private to the collection's roles and playbooks. It can change in any release.
options:
  name:
    description: The sandbox. By default every name in the store and in restic.
    type: str
  skip:
    description: With no O(name), the names that other calls deal with.
    type: list
    elements: str
    default: []
  action:
    description: What to do.
    type: str
    choices: [list, verify, drill, remove, files, fetch]
    default: list
  backup_id:
    description: An ID, a label or V(latest). By default all are listed and verified, and the others take the latest.
    type: str
  before:
    description: As for M(lifeboat.recovery.sandbox_restore).
    type: str
  source_host:
    description: Take the backups that were made on this host. By default, all but V(list) take this host's own.
    type: str
  path:
    description: The file to extract, or the directory to list.
    type: str
  directory:
    description: Where to put the extracted file.
    type: path
  start:
    description: As for M(lifeboat.recovery.sandbox_drill).
    type: bool
    default: false
  is_chosen:
    description: Whether the run chose O(name), by name or by label.
    type: bool
    default: true
  is_only_host:
    description: Whether the run has no other host.
    type: bool
    default: true
attributes:
  check_mode:
    support: full
  diff_mode:
    support: none
extends_documentation_fragment:
  - lifeboat.recovery._connection
  - lifeboat.recovery._health
"""

EXAMPLES = r"""
- name: List all backups
  lifeboat.recovery._backups:
"""

RETURN = r"""
backups:
  description: One for each backup that was chosen, with what was C(done) to it, or its C(error).
  type: list
  elements: dict
  returned: always
actions:
  description: What was done or, in check mode, would be.
  returned: always
  type: list
  elements: dict
"""

from ansible_collections.lifeboat.recovery.plugins.module_utils._module import run_module

from ..module_utils._lifeboat.operations.playbook_steps import backups
from ..module_utils._specs import HEALTH


def main() -> None:
    run_module(
        backups.run,
        {
            "name": {"type": "str"},
            "skip": {"type": "list", "elements": "str", "default": []},
            "action": {
                "type": "str",
                "choices": ["list", "verify", "drill", "remove", "files", "fetch"],
                "default": "list",
            },
            "backup_id": {"type": "str"},
            "before": {"type": "str"},
            "source_host": {"type": "str"},
            "path": {"type": "str"},
            "directory": {"type": "path"},
            "start": {"type": "bool", "default": False},
            "is_chosen": {"type": "bool", "default": True},
            "is_only_host": {"type": "bool", "default": True},
            **HEALTH,
        },
        needs_sdk=False,
    )


if __name__ == "__main__":
    main()
