#!/usr/bin/python
# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: sandbox_restore
short_description: Put a backup into exactly one container
version_added: 1.0.0
author: The lifeboat.recovery authors (!UNKNOWN)
description:
  - Verifies the backup, stops the container, saves what it holds as a safety copy, replaces the state, reads it back,
    and starts the container, unless it was stopped on purpose. A failed write is undone from the safety copy.
  - What the backup lacks is removed from the state paths. A bind mount is written only if O(paths) or O(only) names it.
  - If V(latest) would put back a state on which a repair has failed, it takes the last healthy backup, and says so.
  - A backup whose files disagree with each other, or reach outside the paths that it declares, is refused first.
  - O(backup_id) can also be the ID of a snapshot of NemoClaw's. Its redaction marker never replaces a working value.
  - Repeating a finished restore of one backup into one container changes nothing, so that newer work survives.
    That ends when the restore is undone, or another backup is restored in full.
options:
  container_id:
    description:
      - The ID of the container to fill. Its first 12 digits are enough. Quote it.
      - In a transaction, that is the B(replacement).
      - It is required, unless O(create) makes the container.
    type: str
  only:
    description:
      - Restore just these absolute paths, and change nothing outside them. A database's logs go with it.
      - They may be changes outside the state paths that the backup saved. It cannot be combined with O(scope=declared).
    type: list
    elements: str
  paths:
    description:
      - The bind mounts that the restore may write, by their paths in the container.
      - Other entries have no effect, since what is put back is what the backup holds.
    type: list
    elements: str
    version_added: 1.1.0
  excludes:
    description:
      - Bind mounts that match are left as they are.
      - One that differs from the backup, and that none of O(paths), O(only) and O(excludes) names, fails the restore
        before the stop, with V(restore-conflict).
    type: list
    elements: str
    version_added: 1.1.0
  scope:
    description:
      - V(declared) restores only what the agent's manifest declares, leaves what the image owns, and merges the
        configuration as NemoClaw does. V(all) restores the whole state.
      - From NemoClaw v0.0.131 on, all of C(/sandbox) is declared.
      - V(auto) is V(declared) for an agent whose image is not the backup's, and for a snapshot of NemoClaw's.
    type: str
    choices: [auto, all, declared]
    default: auto
  source_name:
    description: Take a backup of the sandbox of this name. It needs O(allow_other_identity).
    type: str
  create:
    description:
      - If there is no container of that name, create one with the settings in the backup, fill it and start it.
      - An OpenShell sandbox is created through its gateway, which must have the same providers. One that NemoClaw has
        tied to its ID, or that NemoClaw v1 deployed, is refused.
      - With V(latest), a plain container gets the image that last ran, if a recreate has changed that since.
      - The settings can grant privileges and mount the host's files, so use it only with a backup that you trust.
      - It needs the image. A plain container also needs Docker, the networks and the sources of bind mounts.
    type: bool
    default: false
  force:
    description: Restore even if this backup was restored into this container before.
    type: bool
    default: false
  transaction_id:
    description:
      - Fill the replacement of this open transaction of M(lifeboat.recovery.sandbox_recreate), from its own backup.
      - It cannot be combined with O(before), O(only), O(source_host), O(source_name) or O(create).
    type: str
  allow_other_identity:
    description:
      - Accept a backup of another sandbox, such as one of this name that was deleted, or is on another host.
      - A label, or V(latest), still means one of the sandbox's own if it has any that fits.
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
  - lifeboat.recovery._choice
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

- name: Bring back one directory as it was three days ago
  lifeboat.recovery.sandbox_restore:
    name: helpdesk
    container_id: "{{ found.sandboxes[0].container_id }}"
    before: 3d
    only: [/sandbox/.openclaw/workspace/memory]
"""

RETURN = r"""
backup:
  description:
    - The backup that was restored, as M(lifeboat.recovery.sandbox_backup) returns it.
    - A snapshot of NemoClaw's is one of RV(lifeboat.recovery.sandbox_backup_info#module:nemoclaw_snapshots).
  type: dict
  returned: success
container_id:
  description: The container that was filled.
  type: str
  returned: success, outside a transaction
changes:
  description:
    - The first 1,000 paths each that are or would be C(added), C(changed) and C(removed), and their full C(counts).
    - A directory that is removed stands for all in it. Null if the container was not compared.
  type: dict
  returned: success
left_out:
  description: What was not restored, each with C(path) and a C(reason) of V(undeclared), V(image-owned),
    V(not-in-snapshot), V(excluded) or V(not-in-backup).
  type: list
  elements: dict
  returned: success
safety_backup_id:
  description: The ID of the safety copy of what was overwritten, or null. Restoring that one undoes this restore.
  type: str
  returned: success
passed_over:
  description: The IDs of the newer backups that V(latest) did not take, because they are not good. A warning says why.
  type: list
  elements: str
  returned: success
  version_added: 1.1.0
is_repeat:
  description: Whether nothing was done because this restore had been made before, and O(force) is not set.
  type: bool
  returned: success
transaction:
  description: The transaction afterwards, as M(lifeboat.recovery.sandbox_recreate) returns it.
  type: dict
  returned: with O(transaction_id)
actions:
  description: What was done or, in check mode, would be, in order. Each has C(sandbox), C(action) and C(detail).
  returned: always
  type: list
  elements: dict
  sample: [{"sandbox": "helpdesk", "action": "restore", "detail": "stop container 3f9a.."}]
error:
  description:
    - Why it failed, as a stable C(code), the C(layer) at fault, C(msg), and a C(hint) at the next step.
    - Some add a stable C(reason), the C(commands) to run by hand, or the code of an earlier failure as C(cause).
  returned: failure
  type: dict
"""

from ansible_collections.lifeboat.recovery.plugins.module_utils._module import run_module

from ..module_utils._lifeboat.operations import restore
from ..module_utils._specs import CHOICE, HEALTH, STATE


def main() -> None:
    run_module(
        restore.run,
        {
            "name": {"type": "str", "required": True},
            "container_id": {"type": "str"},
            "only": {"type": "list", "elements": "str"},
            "paths": STATE["paths"],
            "excludes": STATE["excludes"],
            "scope": {"type": "str", "choices": ["auto", "all", "declared"], "default": "auto"},
            "source_name": {"type": "str"},
            "create": {"type": "bool", "default": False},
            "force": {"type": "bool", "default": False},
            "transaction_id": {"type": "str"},
            "allow_other_identity": {"type": "bool", "default": False},
            **CHOICE,
            **HEALTH,
        },
    )


if __name__ == "__main__":
    main()
