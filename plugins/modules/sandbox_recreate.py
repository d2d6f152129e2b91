#!/usr/bin/python
# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: sandbox_recreate
short_description: Replace a sandbox's container and keep its state
version_added: 1.0.0
author: The lifeboat.recovery authors (!UNKNOWN)
description:
  - Advances a journalled transaction to O(state), taking whichever steps are missing. It stops the original, saves
    it, creates a replacement with the same settings, fills and proves that, and only then removes the original.
  - A failure before the commit puts the original back as it was. If that fails too, everything is kept, and
    C(error.commands) lists the commands that finish the rollback manually.
  - A NemoClaw container that only runs C(sleep infinity) gets the command that starts its agent.
  - The sandbox ends running, paused or stopped, as it was before.
options:
  container_id:
    description:
      - The ID of the B(original) container, at every step. Its first 12 digits are enough. Quote it.
      - If a committed transaction has already replaced it, nothing changes.
    type: str
    required: true
  state:
    description:
      - V(prepared) has checked all that can be foreseen, and has stopped the original.
      - V(staged) has saved the state, created the replacement and parked the original.
      - V(proven) has filled and started the replacement, and found it healthy.
      - V(committed) has removed the original, and V(rolled_back) has put it back instead.
    type: str
    choices: [prepared, staged, proven, committed, rolled_back]
    default: committed
  transaction_id:
    description:
      - The transaction to continue. An unknown ID, of 4 to 40 lowercase letters, digits and hyphens, begins one.
      - Choose one for a transaction of several tasks. Without it, any run with the same pin can continue yours.
    type: str
  image:
    description:
      - Another image for the replacement. It must be on the engine already, and its defaults replace the old image's.
      - By default the exact image that the original has, even if its tag has moved.
    type: str
  undo_upgrade:
    description:
      - Give the replacement the image and the state of the newest backup from before the image last changed.
      - The transaction's backup is held, since it alone has what was written since. A second call changes nothing.
    type: bool
    default: false
    version_added: 1.1.0
  scope:
    description:
      - V(declared) gives the replacement only what the agent's manifest declares, leaves what its image owns, and
        merges the configuration as NemoClaw does. The backup is then held, since it alone has the rest.
    type: str
    choices: [all, declared]
    default: all
  keep_backup:
    description: Keep the transaction's backup after it ends. One that is the only copy of something is always kept.
    type: bool
    default: true
  lease:
    description: Seconds after a step for which other runs stay away. After that the transaction counts as abandoned.
    type: int
    default: 900
  needs_approval:
    description:
      - Set this in the first step if a check of your own comes before the commit.
      - If the transaction is then abandoned with its replacement started, no other run commits it.
    type: bool
    default: false
  allow_rebuild:
    description:
      - On OpenShell 0.0.111 to 0.0.116 a failed replacement leaves the sandbox in Error, and the rollback revives it.
      - Where no revive is possible, the way back is to delete the sandbox and create it again. Only then does a
        recreate need this, and it must be one call with O(state=committed).
    type: bool
    default: false
  allow_busy_gpu:
    description: Begin although the sandbox's GPU is busy. Otherwise that is refused with V(gpu-busy).
    type: bool
    default: false
attributes:
  check_mode:
    support: full
  diff_mode:
    support: full
extends_documentation_fragment:
  - lifeboat.recovery._connection
  - lifeboat.recovery._name
  - lifeboat.recovery._state
  - lifeboat.recovery._health
"""

EXAMPLES = r"""
- name: Find the container to replace
  lifeboat.recovery.sandbox_info:
    name: notes
  register: found

- name: Move it to a new image, and stop short of the commit
  lifeboat.recovery.sandbox_recreate:
    name: notes
    container_id: "{{ found.sandboxes[0].container_id }}"
    image: notes:2.0
    state: proven
    health:
      http: {port: 8080, path: /health}
  register: step

- name: Commit
  lifeboat.recovery.sandbox_recreate:
    name: notes
    container_id: "{{ step.transaction.old_id }}"
    transaction_id: "{{ step.transaction.id }}"
"""

RETURN = r"""
transaction:
  description: The transaction, or null if none began.
  type: dict
  returned: success, and failure once the sandbox is found
  contains:
    id:
      description: Its ID, for O(transaction_id).
      type: str
    state:
      description: How far it got. Besides the values of O(state), this can be V(begun), V(saved) or V(restored).
      type: str
    old_id:
      description: The original container.
      type: str
    new_id:
      description: The replacement, once it is staged.
      type: str
    backup_id:
      description: Its backup, once it is saved.
      type: str
    old_image:
      description: The original's image, by the name that it was given.
      type: str
      version_added: 1.1.0
    old_image_id:
      description: The ID of that image.
      type: str
      version_added: 1.1.0
    new_image:
      description: The replacement's image, likewise.
      type: str
      version_added: 1.1.0
    new_image_id:
      description: The ID of that image.
      type: str
      version_added: 1.1.0
    rewound_to:
      description: With O(undo_upgrade), the backup that the replacement gets.
      type: str
      version_added: 1.1.0
    run_state:
      description: How the sandbox is left at the end, which is V(running), V(paused) or V(stopped).
      type: str
left_out:
  description:
    - What the replacement did not get, each with C(path) and C(reason).
    - The reason is V(outside-paths) for a change outside O(paths), which is in the backup, and V(tmpfs) for a tmpfs.
      With O(scope=declared) there are also those that M(lifeboat.recovery.sandbox_restore) returns.
    - After a rollback, V(not-put-back) names a mount that the replacement changed, and that stays so.
  type: list
  elements: dict
  returned: when this call leaves something out, or fills the replacement with O(scope=declared)
gaps:
  description: What the transaction's backup left out (C(skipped)), cannot put back (C(not_carried)) or could not look
    at (C(not_checked)), as M(lifeboat.recovery.sandbox_backup) returns them.
  type: dict
  returned: when this call begins the transaction or saves the state
actions:
  description: What was done or, in check mode, would be, in order. Each has C(sandbox), C(action) and C(detail).
  returned: always
  type: list
  elements: dict
  sample: [{"sandbox": "helpdesk", "action": "commit", "detail": "remove the original"}]
error:
  description:
    - Why it failed, as a stable C(code), the C(layer) at fault, C(msg), and a C(hint) at the next step.
    - Some add a stable C(reason), the C(commands) to run by hand, or the code of an earlier failure as C(cause).
  returned: failure
  type: dict
"""

from ansible_collections.lifeboat.recovery.plugins.module_utils._module import run_module

from ..module_utils._lifeboat.operations import recreate
from ..module_utils._specs import HEALTH, STATE


def main() -> None:
    run_module(
        recreate.run,
        {
            "name": {"type": "str", "required": True},
            "container_id": {"type": "str", "required": True},
            "state": {
                "type": "str",
                "choices": ["prepared", "staged", "proven", "committed", "rolled_back"],
                "default": "committed",
            },
            "transaction_id": {"type": "str"},
            "image": {"type": "str"},
            "undo_upgrade": {"type": "bool", "default": False},
            "scope": {"type": "str", "choices": ["all", "declared"], "default": "all"},
            "keep_backup": {"type": "bool", "default": True},
            "lease": {"type": "int", "default": 900},
            "needs_approval": {"type": "bool", "default": False},
            "allow_rebuild": {"type": "bool", "default": False},
            "allow_busy_gpu": {"type": "bool", "default": False},
            **STATE,
            **HEALTH,
        },
    )


if __name__ == "__main__":
    main()
