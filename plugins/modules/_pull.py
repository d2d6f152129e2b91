#!/usr/bin/python
# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _pull
short_description: Pull an image
version_added: 1.1.0
author: The lifeboat.recovery authors (!UNKNOWN)
description:
  - Private to the collection's roles and playbooks. It can change in any release.
options:
  name:
    description: The sandbox that is to get it.
    type: str
  image:
    description: Its name, with a tag or a digest.
    type: str
    required: true
attributes:
  check_mode:
    support: full
  diff_mode:
    support: none
extends_documentation_fragment:
  - lifeboat.recovery._connection
"""

EXAMPLES = r"""
- name: Pull the new image
  lifeboat.recovery._pull:
    image: notes:2.0
"""

RETURN = r"""
actions:
  description: What was done or, in check mode, would be.
  returned: always
  type: list
  elements: dict
"""

from ansible_collections.lifeboat.recovery.plugins.module_utils._module import run_module

from ..module_utils._lifeboat.operations.playbook_steps import pull


def main() -> None:
    run_module(
        pull.run,
        {
            "name": {"type": "str"},
            "image": {"type": "str", "required": True},
        },
    )


if __name__ == "__main__":
    main()
