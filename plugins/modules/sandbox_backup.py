#!/usr/bin/python
# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: sandbox_backup
short_description: Save a sandbox's state, or remove a backup
version_added: 1.0.0
author: The lifeboat.recovery authors (!UNKNOWN)
description:
  - Saves the state without help from the gateway or the container, so it works on a dead one. It reads and stores only
    what has changed since an earlier backup. If the newest backup holds the same state, none is added.
  - By default it stops nothing. A plain container whose files never rest is paused for the last pass. If it cannot get
    a point-in-time copy, it keeps the one it got and fails.
  - It records the sandbox's health, by O(health) if that is given. The newest healthy backup outlives retention.
  - With O(restic), it then sends every backup that the repository lacks, and applies retention there too.
  - If the engine is unreachable, the partial copy is removed and the backup is tried 5 more times, 2 s apart.
options:
  state:
    description: V(present) saves, and then applies retention. V(absent) removes the backup of O(backup_id) or O(label),
      from O(restic) too.
    type: str
    choices: [present, absent]
    default: present
  backup_id:
    description: For O(state=absent), the ID or label of the backup to remove, in place of O(label).
    type: str
  label:
    description:
      - A name for the backup, of up to 63 letters, digits, dots, hyphens and underscores, other than V(latest).
      - If the sandbox already has one of that name, none is added. It cannot be combined with O(transaction_id).
    type: str
  keep:
    description:
      - How many of the newest backups to keep, at least 1 and by default 7.
        A backup stays if any C(keep) option keeps it.
      - A call with none of these options also keeps what the rules that were last given would keep.
      - Retention is applied also when the backup fails for lack of space. It never removes the last good backup.
      - Copies that repairs make, and backups of an unhealthy sandbox, never displace one that worked.
      - Labelled backups, held ones and safety copies do not count, and are removed only by O(state=absent).
    type: int
  keep_within:
    description: Keep all that are at most this much older than the newest, as in V(36h), V(14d) or V(8w).
    type: str
  keep_daily:
    description: Keep the last backup of each of this many days that have one. Days are in UTC.
    type: int
  keep_weekly:
    description: Keep the last backup of each of this many weeks that have one. Weeks begin on Monday.
    type: int
  consistency:
    description:
      - V(cold) stops the sandbox, through OpenShell if that owns it, saves it, starts it and proves its health.
      - It is not stopped if the newest backup is cold and holds the same state.
    type: str
    choices: [live, cold]
    default: live
  allow_unproven:
    description:
      - Accept a live copy during which files were rewritten or removed.
      - Without it, a copy that is still inconsistent after a few tries is kept, gets no label, and fails the task
        with V(backup-incomplete).
    type: bool
    default: false
    version_added: 1.1.0
  max_pause:
    description:
      - The most seconds for which a plain container is paused at a time, if its files never rest. V(0) forbids a pause.
      - An OpenShell sandbox is never paused.
    type: float
    default: 10
    version_added: 1.1.0
  before_backup:
    description:
      - A command to run inside the sandbox first, such as a dump or a flush, as a program and its arguments.
      - If it fails, or takes longer than O(timeout), no backup is made and the task fails with
        V(backup-command-failed).
      - Neither command runs in check mode, for O(transaction_id), or in a container that is not running.
    type: list
    elements: str
    version_added: 1.1.0
  after_backup:
    description:
      - A command to run inside the sandbox afterwards, also if O(before_backup) or the backup has failed. If this run
        is killed, the next one runs it.
      - If it fails, the backup is kept and the task fails.
    type: list
    elements: str
    version_added: 1.1.0
  scope:
    description:
      - V(declared) saves only what the agent's manifest declares as its state, in place of O(paths).
      - From NemoClaw v0.0.131 on, all of C(/sandbox) is declared.
    type: str
    choices: [all, declared]
    default: all
  transaction_id:
    description: Take the backup of this open transaction of M(lifeboat.recovery.sandbox_recreate).
    type: str
attributes:
  check_mode:
    support: full
  diff_mode:
    support: full
extends_documentation_fragment:
  - lifeboat.recovery._connection
  - lifeboat.recovery._name
  - lifeboat.recovery._pin
  - lifeboat.recovery._state
  - lifeboat.recovery._health
"""

EXAMPLES = r"""
- name: Save a sandbox before an upgrade
  lifeboat.recovery.sandbox_backup:
    name: helpdesk
    label: before-upgrade

- name: Save part of a plain container
  lifeboat.recovery.sandbox_backup:
    name: notes
    paths: [/srv/notes]
    excludes: ["*.tmp"]
    keep: 14

- name: Save a dump of a database beside its files
  lifeboat.recovery.sandbox_backup:
    name: db
    before_backup: [pg_dumpall, --username=postgres, --file=/var/lib/postgresql/data/dump.sql]
    after_backup: [rm, -f, /var/lib/postgresql/data/dump.sql]

- name: Keep two backups here, and a month of them on another machine
  lifeboat.recovery.sandbox_backup:
    name: helpdesk
    keep: 2
    restic:
      repository: sftp:backup@nas:/srv/restic
      password_file: ~/.config/lifeboat/restic-password
      keep_daily: 30

- name: Remove a backup
  lifeboat.recovery.sandbox_backup:
    name: helpdesk
    backup_id: before-upgrade
    state: absent
"""

RETURN = r"""
backup:
  description:
    - The backup that holds the state, or that was removed. Null if there was none to remove.
    - In check mode, a transaction's backup that would be made has only C(id), C(kind) and C(path).
  type: dict
  returned: success
  contains:
    id:
      description: Its ID. In check mode, null for one that would be made.
      type: str
    kind:
      description:
        - V(regular), V(transaction), or V(safety) for what a restore overwrote or a failed replacement wrote.
      type: str
    path:
      description: Its directory. Null if it is not in the store.
      type: str
    label:
      description: Its label, if any.
      type: str
    created:
      description: When it was made, in ISO 8601 and UTC.
      type: str
    container_id:
      description: The container that it was taken from.
      type: str
    transaction_id:
      description: The transaction that took it, if any.
      type: str
    digest:
      description: A SHA-256 over names, types, owners, modes and contents. Equal states have equal digests.
      type: str
    files:
      description: The number of entries, directories and links included.
      type: int
    bytes:
      description: The size of its files together, in bytes.
      type: int
    consistency:
      description:
        - V(cold) if nothing ran on the state, and V(killed) if that is because the container was killed.
        - V(live) if something ran and the copy is of one point in time, and V(unproven) if that could not be shown.
      type: str
    attached:
      description:
        - What it holds beside the files. C(sandbox.json) says how to create an OpenShell sandbox again.
        - C(deployment.tar) and C(gateway.tar) are NemoClaw v1's state directory and its gateway's data.
      type: list
      elements: str
      version_added: 1.1.0
    paused_seconds:
      description: For how long the container was paused for it.
      type: float
      version_added: 1.1.0
    health:
      description: Whether the sandbox was V(healthy) or V(unhealthy) when it was taken, or that is V(unknown).
      type: str
      version_added: 1.1.0
    by_repair:
      description: Whether a repair or a recreate made it, so that it does not count towards O(keep).
      type: bool
      version_added: 1.1.0
    flaw:
      description: Why it is not a good backup, in words, or null if it is one.
      type: str
      version_added: 1.1.0
    paths:
      description: The state paths. Empty means all that the container wrote, and its volumes.
      type: list
      elements: str
    outside_changes:
      description: The paths that had changed outside the state paths.
      type: list
      elements: str
    skipped:
      description: Sockets and mounts that were left out, each with C(path) and C(reason).
      type: list
      elements: dict
    not_carried:
      description:
        - What a restore of it cannot put back, as lists of paths under C(xattrs), C(holes), C(hard_links) and
          C(deletions). C(one_moment) has the files that make it V(unproven).
      type: dict
      sample: {"holes": ["/sandbox/disk.img"]}
    not_checked:
      description:
        - What could not be looked at because no direct view of the files could be had, as lists of state paths under
          C(xattrs), C(subsecond_times), C(holes), C(hard_links), C(sockets), C(same_size_edits) and C(deletions).
      type: dict
    databases:
      description:
        - Its SQLite databases, each with C(path), C(copy) and C(check). Null if its release did not look for them.
        - C(copy) says why the copy is consistent, as V(at-rest) or V(quiet), or is V(unproven). Backups of release
          1.0.0 can also have V(by-log) or V(locked).
        - C(check) is what SQLite's integrity check gave, as V(ok), V(damaged) or V(unchecked).
      type: list
      elements: dict
    shrunk_from:
      description: The ID of an earlier backup that holds more than twice as much, if the state has shrunk suddenly.
      type: str
    host:
      description: The host that it was made on.
      type: str
    image_id:
      description: The image of the container that it was taken from.
      type: str
    snapshot:
      description: The ID of its snapshot, if O(restic) is given and has it.
      type: str
    held:
      description: Why retention will not remove it, if that is so.
      type: str
gaps:
  description: What the replacement may lack, as RV(lifeboat.recovery.sandbox_recreate#module:gaps).
  type: dict
  returned: when this call saves the state of a transaction
transaction:
  description: The transaction afterwards, as M(lifeboat.recovery.sandbox_recreate) returns it.
  type: dict
  returned: with O(transaction_id)
actions:
  description: What was done or, in check mode, would be, in order. Each has C(sandbox), C(action) and C(detail).
  returned: always
  type: list
  elements: dict
  sample: [{"sandbox": "helpdesk", "action": "save", "detail": "container 3f9a.."}]
error:
  description:
    - Why it failed, as a stable C(code), the C(layer) at fault, C(msg), and a C(hint) at the next step.
    - Some add a stable C(reason), the C(commands) to run by hand, or the code of an earlier failure as C(cause).
  returned: failure
  type: dict
"""

from ansible_collections.lifeboat.recovery.plugins.module_utils._module import run_module

from ..module_utils._lifeboat.operations import backup
from ..module_utils._specs import HEALTH, SAVING, STATE


def main() -> None:
    run_module(
        backup.run,
        {
            "name": {"type": "str", "required": True},
            "container_id": {"type": "str"},
            "state": {"type": "str", "choices": ["present", "absent"], "default": "present"},
            "backup_id": {"type": "str"},
            "label": {"type": "str"},
            "transaction_id": {"type": "str"},
            **SAVING,
            **STATE,
            **HEALTH,
        },
        required_if=[("state", "absent", ("backup_id", "label"), True)],
        mutually_exclusive=[("backup_id", "label"), ("label", "transaction_id")],
    )


if __name__ == "__main__":
    main()
