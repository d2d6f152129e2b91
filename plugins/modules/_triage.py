#!/usr/bin/python
# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _triage
short_description: Diagnose sandboxes, and say what a playbook has to do to each
version_added: 1.0.0
author: The lifeboat.recovery authors (!UNKNOWN)
description:
  - Private to the collection's playbooks. It can change in any release.
  - It is M(lifeboat.recovery.sandbox_info), except that on the way to a repair it notes a healthy sandbox's forwards
    and removes the leftovers of a killed run, as M(lifeboat.recovery.sandbox_recover) would. So a healthy host needs no
    second call.
options:
  goal:
    description: The playbook.
    type: str
    choices: [status, recover, start, stop, recreate, rollback, backup, restore]
    default: status
  force:
    description: Whether a recreate is due although the sandbox is up to date.
    type: bool
    default: false
  consistency:
    description: As for M(lifeboat.recovery.sandbox_backup).
    type: str
  create:
    description: As for M(lifeboat.recovery.sandbox_restore). For that goal, a missing sandbox is then no error.
    type: bool
    default: false
  name:
    description: As for M(lifeboat.recovery.sandbox_info).
    type: str
  container_id:
    description: As for M(lifeboat.recovery.sandbox_info).
    type: str
  image:
    description: As for M(lifeboat.recovery.sandbox_info).
    type: str
  since:
    description: As for M(lifeboat.recovery.sandbox_info).
    type: str
  allow_recreate:
    description: As for M(lifeboat.recovery.sandbox_info).
    type: bool
    default: true
  allow_rebuild:
    description: As for M(lifeboat.recovery.sandbox_info).
    type: bool
    default: false
attributes:
  check_mode:
    support: full
  diff_mode:
    support: N/A
    details: It changes no sandbox.
extends_documentation_fragment:
  - lifeboat.recovery._connection
  - lifeboat.recovery._health
  - lifeboat.recovery._backoff
"""

EXAMPLES = r"""
- name: See which sandboxes have to be stopped
  lifeboat.recovery._triage:
    goal: stop
"""

RETURN = r"""
sandboxes:
  description: Those of M(lifeboat.recovery.sandbox_info), each with the steps that are C(due).
  type: list
  elements: dict
  returned: success
host:
  description: That of M(lifeboat.recovery.sandbox_info).
  type: dict
  returned: success
actions:
  description: Empty.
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

from ..module_utils._lifeboat.operations.playbook_steps import triage
from ..module_utils._specs import BACKOFF, HEALTH

_GOALS = ["status", "recover", "start", "stop", "recreate", "rollback", "backup", "restore"]


def main() -> None:
    run_module(
        triage.run,
        {
            "goal": {"type": "str", "choices": _GOALS, "default": "status"},
            "consistency": {"type": "str"},
            "create": {"type": "bool", "default": False},
            "force": {"type": "bool", "default": False},
            "name": {"type": "str"},
            "container_id": {"type": "str"},
            "image": {"type": "str"},
            "since": {"type": "str"},
            "allow_recreate": {"type": "bool", "default": True},
            "allow_rebuild": {"type": "bool", "default": False},
            **HEALTH,
            **BACKOFF,
        },
        read_only=True,
        # For these goals it updates the journal of a healthy sandbox.
        writes_anyway=lambda params: params["goal"] in ("recover", "start"),
        required_by={"container_id": "name"},
    )


if __name__ == "__main__":
    main()
