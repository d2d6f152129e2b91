#!/usr/bin/python
# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _choose
short_description: Turn labels, or a lost host's name, into names of sandboxes
version_added: 1.1.0
author: The lifeboat.recovery authors (!UNKNOWN)
description:
  - Private to the collection's roles and playbooks. It can change in any release.
options:
  name:
    description: Not used.
    type: str
  container_labels:
    description: Choose the plain containers that have all of these, each V(KEY) or V(KEY=VALUE).
    type: list
    elements: str
  source_host:
    description: Choose all that this host has sent to restic, if they can all be restored here.
    type: str
  before:
    description: As for M(lifeboat.recovery.sandbox_restore).
    type: str
  paths_by_name:
    description: The option C(paths) of each sandbox. Under the key V(*) is that of those that have no entry.
    type: dict
    default: {}
  pull:
    description: Whether to pull the images that the engine lacks.
    type: bool
    default: false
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
"""

EXAMPLES = r"""
- name: Find the containers of a Compose project
  lifeboat.recovery._choose:
    container_labels: [com.docker.compose.project=shop]
"""

RETURN = r"""
names:
  description: The names, each after those that it depends on.
  type: list
  elements: str
  returned: success
notes:
  description: What the report is to say of the host.
  type: list
  elements: str
  returned: success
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

from ..module_utils._lifeboat.operations.playbook_steps import choose


def main() -> None:
    run_module(
        choose.run,
        {
            "name": {"type": "str"},
            "container_labels": {"type": "list", "elements": "str"},
            "source_host": {"type": "str"},
            "before": {"type": "str"},
            "is_only_host": {"type": "bool", "default": True},
            "paths_by_name": {"type": "dict", "default": {}},
            "pull": {"type": "bool", "default": False},
        },
        read_only=True,
    )


if __name__ == "__main__":
    main()
