#!/usr/bin/python
# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: sandbox_recover
short_description: Diagnose sandboxes and apply the lightest repair that works
version_added: 1.0.0
author: The lifeboat.recovery authors (!UNKNOWN)
description:
  - Starts the gateway's service if that is down, and resumes interrupted work. Then it tries in turn to start the
    container, to restart the agent, to recreate the container, and to bring the forwards back. It goes only as far as
    it must, and a healthy sandbox is not touched.
  - An OpenShell sandbox is recreated only if it runs a keepalive and its agent's supervisor is proven absent, and a
    plain container only if a restart did not fix it. Timeouts and refusals never lead to a recreate.
  - Every sandbox is tried, up to eight at a time. The task then fails if any was rolled back or needs an operator.
options:
  allow_recreate:
    description: Whether a container may be replaced. E(NEMOCLAW_DISABLE_SUPERVISOR_RELAUNCH=1) also forbids it.
    type: bool
    default: true
attributes:
  check_mode:
    support: full
  diff_mode:
    support: full
extends_documentation_fragment:
  - lifeboat.recovery._connection
  - lifeboat.recovery._discovery
  - lifeboat.recovery._pin
  - lifeboat.recovery._rebuild
  - lifeboat.recovery._state
  - lifeboat.recovery._health
  - lifeboat.recovery._backoff
"""

EXAMPLES = r"""
- name: Recover every OpenShell sandbox of this user
  lifeboat.recovery.sandbox_recover:

- name: Recover a plain container, keeping only its data if it has to be replaced
  lifeboat.recovery.sandbox_recover:
    name: notes
    paths: [/srv/notes]
    health:
      command: [notes, check]
      settle: 10
"""

RETURN = r"""
sandboxes:
  description: One for each sandbox.
  type: list
  elements: dict
  returned: success, and failure once the sandboxes were tried
  contains:
    name:
      description: Its name.
      type: str
    gateway:
      description: Its OpenShell gateway.
      type: str
    workspace:
      description: Its OpenShell workspace.
      type: str
    outcome:
      description:
        - V(healthy), V(repaired), V(planned) in check mode, V(stopped) on purpose, V(deferred) because another run
          has it, a Shields timer runs or it is backing off, V(rolled_back) or V(needs_operator).
      type: str
    container_id:
      description: Its container afterwards.
      type: str
    actions:
      description: Its entries of RV(actions).
      type: list
      elements: dict
    gaps:
      description: After a recreate, RV(lifeboat.recovery.sandbox_recreate#module:gaps). Otherwise null.
      type: dict
    left_out:
      description: After a recreate or its rollback, RV(lifeboat.recovery.sandbox_recreate#module:left_out).
      type: list
      elements: dict
      version_added: 1.1.0
    seconds:
      description: Seconds spent on it.
      type: float
    error:
      description: What went wrong, in the form of RV(error). Otherwise null.
      type: dict
actions:
  description: What was done or, in check mode, would be, in order. Each has C(sandbox), C(action) and C(detail).
  returned: always
  type: list
  elements: dict
  sample: [{"sandbox": "helpdesk", "action": "start-forward", "detail": "127.0.0.1:18789"}]
error:
  description:
    - Why it failed, as a stable C(code), the C(layer) at fault, C(msg), and a C(hint) at the next step.
    - Some add a stable C(reason), the C(commands) to run by hand, or the code of an earlier failure as C(cause).
  returned: failure
  type: dict
"""

from ansible_collections.lifeboat.recovery.plugins.module_utils._module import run_module

from ..module_utils._lifeboat.operations import recover
from ..module_utils._specs import BACKOFF, HEALTH, STATE


def main() -> None:
    run_module(
        recover.run,
        {
            "name": {"type": "str"},
            "container_id": {"type": "str"},
            "allow_recreate": {"type": "bool", "default": True},
            "allow_rebuild": {"type": "bool", "default": False},
            **STATE,
            **HEALTH,
            **BACKOFF,
        },
        required_by={"container_id": "name"},
    )


if __name__ == "__main__":
    main()
