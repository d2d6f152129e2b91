#!/usr/bin/python
# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: sandbox_export
short_description: Make a copy of a backup with credentials removed, to share
version_added: 1.0.0
author: The lifeboat.recovery authors (!UNKNOWN)
description:
  - Writes one C(tar.gz) of a backup's text files, without the credentials that a name or a pattern identifies.
  - What cannot be read as text, such as a database, is left out and listed. M(lifeboat.recovery.sandbox_restore)
    refuses the result.
  - It still holds the agent's memory, and any password that reads as prose. Look through it before you share it.
options:
  dest:
    description: The file to write on the target. An export of the same backup is left alone. Any other is an error.
    type: path
    required: true
attributes:
  check_mode:
    support: full
  diff_mode:
    support: full
extends_documentation_fragment:
  - lifeboat.recovery._connection
  - lifeboat.recovery._name
  - lifeboat.recovery._choice
"""

EXAMPLES = r"""
- name: Export the latest backup for support
  lifeboat.recovery.sandbox_export:
    name: helpdesk
    dest: ~/helpdesk.tar.gz
"""

RETURN = r"""
backup:
  description: The backup, as M(lifeboat.recovery.sandbox_backup) returns it.
  type: dict
  returned: success
export:
  description: The export. The C(manifest.json) in it has the same three lists.
  type: dict
  returned: success
  contains:
    path:
      description: The file.
      type: str
    removed:
      description: Files that were left out because they hold little but credentials.
      type: list
      elements: str
    redacted:
      description: Files in which something was replaced.
      type: list
      elements: str
    not_inspected:
      description: Files that were left out unread, each with C(path) and C(reason).
      type: list
      elements: dict
actions:
  description: What was done or, in check mode, would be, in order. Each has C(sandbox), C(action) and C(detail).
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

from ..module_utils._lifeboat.operations import export
from ..module_utils._specs import CHOICE


def main() -> None:
    run_module(
        export.run,
        {
            "name": {"type": "str", "required": True},
            "dest": {"type": "path", "required": True},
            **CHOICE,
        },
    )


if __name__ == "__main__":
    main()
