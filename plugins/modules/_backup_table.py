# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _backup_table
short_description: Make one table of what the hosts said of their backups
version_added: 1.1.0
author: The lifeboat.recovery authors (!UNKNOWN)
description:
  - Private to the playbook C(lifeboat.recovery.backups). It can change in any release.
  - It runs on the controller, and reads what that playbook's tasks have registered for each host.
options:
  action:
    description: The value of C(lifeboat_action).
    type: str
  only_check:
    description: Only refuse misspelt variables, before anything is done.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Make the table
  lifeboat.recovery._backup_table:
"""

RETURN = r"""
lines:
  description: The table.
  returned: success
  type: list
  elements: str
has_failed:
  description: Whether anything that was asked for was not done.
  returned: success
  type: bool
"""
