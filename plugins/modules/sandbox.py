#!/usr/bin/python
# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: sandbox
short_description: Start, stop or restart a sandbox
version_added: 1.0.0
author: The lifeboat.recovery authors (!UNKNOWN)
description:
  - Starts or stops a sandbox through its owner, which is OpenShell or the engine. It first resumes work that an earlier
    run left unfinished. By default it never replaces a container.
  - V(started) succeeds only once the agent, exec through OpenShell, every forward and the inference route are proven.
    A gateway that is down is started, and an unhealthy agent is restarted. A failure keeps the sandbox.
  - V(stopped) releases all the sandbox's forwards. It is recorded as deliberate, so that
    M(lifeboat.recovery.sandbox_recover) leaves the sandbox alone.
  - An agent that runs beside a C(sleep infinity) keepalive is lost at any stop. V(stopped) warns of that and takes a
    backup first, and V(restarted) refuses.
options:
  state:
    description: The state to reach.
    type: str
    choices: [started, stopped, restarted]
    default: started
  allow_recreate:
    description:
      - Whether a start may replace a container, as M(lifeboat.recovery.sandbox_recover) would.
      - That module and the playbook C(start) allow it by default, and this one does not.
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
  - lifeboat.recovery._pin
  - lifeboat.recovery._rebuild
  - lifeboat.recovery._state
  - lifeboat.recovery._health
"""

EXAMPLES = r"""
- name: Stop a sandbox for maintenance
  lifeboat.recovery.sandbox:
    name: helpdesk
    state: stopped

- name: Start it, and wait until its agent answers through its forward
  lifeboat.recovery.sandbox:
    name: helpdesk
"""

RETURN = r"""
container_id:
  description: The sandbox's container afterwards.
  type: str
  returned: success
gaps:
  description: What a replacement may lack, as RV(lifeboat.recovery.sandbox_recreate#module:gaps).
  type: dict
  returned: after a recreate
actions:
  description: What was done or, in check mode, would be, in order. Each has C(sandbox), C(action) and C(detail).
  returned: always
  type: list
  elements: dict
  sample: [{"sandbox": "helpdesk", "action": "start", "detail": "container 3f9a.."}]
error:
  description:
    - Why it failed, as a stable C(code), the C(layer) at fault, C(msg), and a C(hint) at the next step.
    - Some add a stable C(reason), the C(commands) to run by hand, or the code of an earlier failure as C(cause).
  returned: failure
  type: dict
"""

from ansible_collections.lifeboat.recovery.plugins.module_utils._module import run_module

from ..module_utils._lifeboat.operations import lifecycle
from ..module_utils._specs import HEALTH, STATE


def main() -> None:
    run_module(
        lifecycle.run,
        {
            "name": {"type": "str", "required": True},
            "container_id": {"type": "str"},
            "state": {"type": "str", "choices": ["started", "stopped", "restarted"], "default": "started"},
            "allow_recreate": {"type": "bool", "default": False},
            "allow_rebuild": {"type": "bool", "default": False},
            **STATE,
            **HEALTH,
        },
    )


if __name__ == "__main__":
    main()
