#!/usr/bin/python
# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: sandbox_restore
short_description: Put a backup into exactly one container
version_added: 0.1.0
author: The lifeboat.recovery authors (!UNKNOWN)
description:
  - Verifies the backup, stops the container, saves what it holds as a safety copy, replaces the state, reads it back,
    and returns the container to the run state that it had. A failed write is undone from the safety copy.
  - What the backup lacks is removed from the state paths. Bind mounts are the host's files, and are never written.
  - A backup whose files disagree with each other, or reach outside the paths that it declares, is refused first.
  - Repeating a finished restore of one backup into one container changes nothing, so that newer work survives.
options:
  name:
    description: The name of an OpenShell sandbox, or of a plain container.
    type: str
    required: true
  container_id:
    description:
      - The ID of the container to fill, of which the first 12 digits are enough.
      - In a transaction, that is the B(replacement).
    type: str
    required: true
  backup_id:
    description: An ID, a label, or V(latest), which never means a safety copy.
    type: str
    default: latest
  force:
    description: Restore even if this backup was restored into this container before.
    type: bool
    default: false
  transaction_id:
    description: Fill the replacement of this open transaction of M(lifeboat.recovery.sandbox_recreate).
    type: str
  allow_other_identity:
    description:
      - Accept a backup of another sandbox with the same name, such as this one before a rebuild.
      - A label, or V(latest), still means one of the sandbox's own if it has any that fits.
    type: bool
    version_added: 0.2.0
    default: false
attributes:
  check_mode:
    support: full
  diff_mode:
    support: full
extends_documentation_fragment:
  - lifeboat.recovery._connection
  - lifeboat.recovery._health
"""

EXAMPLES = r"""
- name: Find the container
  lifeboat.recovery.sandbox_info:
    name: helpdesk
  register: found

- name: Go back to before the upgrade
  lifeboat.recovery.sandbox_restore:
    name: helpdesk
    container_id: "{{ found.sandboxes[0].container_id }}"
    backup_id: before-upgrade
"""

RETURN = r"""
backup:
  description: The backup that was restored, as M(lifeboat.recovery.sandbox_backup) returns it.
  type: dict
  returned: success
actions:
  description: What was done or, in check mode, would be, in order. Each has C(sandbox), C(action) and C(detail).
  returned: always
  type: list
  elements: dict
  sample: [{"sandbox": "helpdesk", "action": "restore", "detail": "stop container 3f9a.."}]
error:
  description: Why it failed, as a stable C(code), the C(layer) at fault, C(msg), and a C(hint) at the next step.
  returned: failure
  type: dict
"""

from ..module_utils._lifeboat.operations import restore
from ..module_utils._module import run_module
from ..module_utils._specs import HEALTH


def main() -> None:
    run_module(
        restore.run,
        {
            "name": {"type": "str", "required": True},
            "container_id": {"type": "str", "required": True},
            "backup_id": {"type": "str", "default": "latest"},
            "force": {"type": "bool", "default": False},
            "transaction_id": {"type": "str"},
            "allow_other_identity": {"type": "bool", "default": False},
            **HEALTH,
        },
    )


if __name__ == "__main__":
    main()
