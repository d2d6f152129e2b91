#!/usr/bin/python
# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: sandbox_backup_info
short_description: List a sandbox's backups
version_added: 0.1.0
author: The lifeboat.recovery authors (!UNKNOWN)
description:
  - Lists the backups that the store holds under a name, newest first. It needs neither the container nor the engine.
options:
  name:
    description: The name of an OpenShell sandbox, or of a plain container.
    type: str
    required: true
  verify:
    description: Read every backup whole, and check it against its checksums and its own index.
    type: bool
    default: false
attributes:
  check_mode:
    support: full
  diff_mode:
    support: N/A
    details: It changes nothing.
extends_documentation_fragment:
  - lifeboat.recovery._connection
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
  description: Newest first. One whose manifest is damaged has only its ID, kind, path and error.
  type: list
  elements: dict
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
      description: Its folder.
      type: str
    label:
      description: Its label, if any.
      type: str
    created:
      description: When it was made, in UTC.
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
      description: The number of entries, folders and links included.
      type: int
    bytes:
      description: The size of its files.
      type: int
    consistency:
      description: V(cold) if the container was stopped throughout, and otherwise V(live).
      type: str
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
          C(deletions).
      type: dict
      version_added: 0.3.0
      sample: {"holes": ["/sandbox/disk.img"]}
    not_checked:
      description:
        - What the engine does not tell and this user could not look at on the host, as lists of state paths under
          C(xattrs), C(subsecond_times), C(holes), C(hard_links), C(sockets), C(same_size_edits) and C(deletions).
      type: dict
      version_added: 0.3.0
    held:
      description: Why retention will not remove it, if that is so.
      type: str
    verified:
      description: Whether it is whole. Null if that was not checked.
      type: bool
    error:
      description: What is wrong with it, in the shape of RV(error).
      type: dict
actions:
  description: What was done or, in check mode, would be, in order. Each has C(sandbox), C(action) and C(detail).
  returned: always
  type: list
  elements: dict
  sample: []
error:
  description: Why it failed, as a stable C(code), the C(layer) at fault, C(msg), and a C(hint) at the next step.
  returned: failure
  type: dict
"""

from ..module_utils._lifeboat.operations import backup
from ..module_utils._module import run_module


def main() -> None:
    run_module(
        backup.list_backups,
        {
            "name": {"type": "str", "required": True},
            "verify": {"type": "bool", "default": False},
        },
        read_only=True,
    )


if __name__ == "__main__":
    main()
