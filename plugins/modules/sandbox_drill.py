#!/usr/bin/python
# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: sandbox_drill
short_description: Prove that a backup restores, without touching the sandbox
version_added: 1.0.0
author: The lifeboat.recovery authors (!UNKNOWN)
description:
  - Checks a backup's checksums and databases, restores it into a new container, reads it back, and removes that.
  - The container has no network, no mounts of the sandbox and no labels of OpenShell. It runs only with O(start).
  - It leaves nothing behind, and so reports no change. The sandbox need not exist.
options:
  image:
    description: The image to restore into. By default the backup's own or else the one that now has its name.
    type: str
  from_restic:
    description: Take the copy that O(restic) has, even if the store has one too.
    type: bool
    default: false
  start:
    description:
      - Also start the workload on the restored copy, and fail unless it passes its health check.
      - It gets its command, variables and user, and no network, device, added capability or file of the host. An
        OpenShell sandbox's main process runs without its supervisor, and so outside its policy.
    type: bool
    default: false
    version_added: 1.1.0
attributes:
  check_mode:
    support: partial
    details: It checks the backup, the image and the space, and makes no container.
  diff_mode:
    support: N/A
    details: It changes nothing.
extends_documentation_fragment:
  - lifeboat.recovery._connection
  - lifeboat.recovery._name
  - lifeboat.recovery._choice
  - lifeboat.recovery._health
"""

EXAMPLES = r"""
- name: See that the latest backup could be restored
  lifeboat.recovery.sandbox_drill:
    name: helpdesk

- name: See that a database starts from it
  lifeboat.recovery.sandbox_drill:
    name: db
    start: true
    health:
      command: [pg_isready]
"""

RETURN = r"""
backup:
  description: The backup, as M(lifeboat.recovery.sandbox_backup) returns it.
  type: dict
  returned: success
drill:
  description:
    - How many entries were read back and C(compared), which is null in check mode.
    - The C(databases) with the C(check) of each, the C(image_id), and the C(seconds) that it all took.
    - With O(start), C(healthy_by) names the check that the workload passed.
  type: dict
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

from ..module_utils._lifeboat.operations import drill
from ..module_utils._specs import CHOICE, HEALTH


def main() -> None:
    run_module(
        drill.run,
        {
            "name": {"type": "str", "required": True},
            "image": {"type": "str"},
            "from_restic": {"type": "bool", "default": False},
            "start": {"type": "bool", "default": False},
            **CHOICE,
            **HEALTH,
        },
    )


if __name__ == "__main__":
    main()
