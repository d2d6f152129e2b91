#!/usr/bin/python
# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: sandbox_backup_info
short_description: List a sandbox's backups
version_added: 1.0.0
author: The lifeboat.recovery authors (!UNKNOWN)
description:
  - Lists the backups of a name in the store and, with O(restic), in that repository from every host, newest first.
  - It needs neither the container nor the engine.
options:
  verify:
    description:
      - Read every copy of each backup in full, restic's too, and check it against its checksums and its own index.
      - Run SQLite's integrity check on each database in it.
    type: bool
    default: false
  backup_id:
    description: List only this one, by ID, label or V(latest).
    type: str
  source_host:
    description: List only those that were made on the host of this name.
    type: str
attributes:
  check_mode:
    support: full
  diff_mode:
    support: N/A
    details: It changes nothing.
extends_documentation_fragment:
  - lifeboat.recovery._connection
  - lifeboat.recovery._name
"""

EXAMPLES = r"""
- name: Check every backup of a sandbox
  lifeboat.recovery.sandbox_backup_info:
    name: helpdesk
    verify: true
  register: listed
  failed_when: listed.backups | rejectattr('verified') | length > 0
"""

RETURN = r"""
backups:
  description:
    - Newest first, each with the keys of RV(lifeboat.recovery.sandbox_backup#module:backup) and these two.
    - One whose manifest is damaged has only C(id), C(kind), C(path), C(held), C(snapshot) and these two.
    - One that only restic has has a null C(path). Its lists of paths are null, unless it is verified.
  type: list
  elements: dict
  returned: success
  contains:
    verified:
      description: Whether it is intact, and its databases pass. Null if that was not checked.
      type: bool
    error:
      description: What is wrong with it, in the form of RV(error).
      type: dict
nemoclaw_snapshots:
  description:
    - NemoClaw's own snapshots, newest first. M(lifeboat.recovery.sandbox_restore) takes the C(id) of one.
    - Each has C(id), C(label), C(created), C(agent), C(agent_version), C(path), C(error), and the directories that
      C(failed).
  type: list
  elements: dict
  returned: success
actions:
  description: Empty, since it changes nothing.
  returned: always
  type: list
  elements: dict
error:
  description:
    - Why it failed, as a stable C(code), the C(layer) at fault, C(msg), and a C(hint) at the next step.
    - Some add a stable C(reason), the C(commands) to run by hand, or the code of an earlier failure as C(cause).
  returned: failure
  type: dict
"""

from ansible_collections.lifeboat.recovery.plugins.module_utils._module import run_module

from ..module_utils._lifeboat.operations import backup_info


def main() -> None:
    run_module(
        backup_info.run,
        {
            "name": {"type": "str", "required": True},
            "verify": {"type": "bool", "default": False},
            "backup_id": {"type": "str"},
            "source_host": {"type": "str"},
        },
        read_only=True,
    )


if __name__ == "__main__":
    main()
