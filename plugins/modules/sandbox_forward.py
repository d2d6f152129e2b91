#!/usr/bin/python
# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: sandbox_forward
short_description: Keep a sandbox's host forwards working
version_added: 1.0.0
author: The lifeboat.recovery authors (!UNKNOWN)
description:
  - A forward works if its listener is provably this sandbox's, and the service answers through it. Others are
    started again. A port that anyone else holds is a failure, and is left alone.
  - A plain container has no forwards, so without O(ports) nothing happens to it.
options:
  state:
    description: V(stopped) is recorded as deliberate, so that M(lifeboat.recovery.sandbox_recover) respects it.
    type: str
    choices: [started, stopped]
    default: started
  ports:
    description:
      - The ports, which are the same on the host and in the sandbox.
      - By default the agent's own, from NemoClaw's registry, and for O(state=stopped) all the sandbox's others too.
    type: list
    elements: int
  bind:
    description: The IPv4 address to listen on. By default a forward keeps the one it had, and a new one is on loopback.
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
"""

EXAMPLES = r"""
- name: Bring the dashboard back
  lifeboat.recovery.sandbox_forward:
    name: helpdesk

- name: Close one more port
  lifeboat.recovery.sandbox_forward:
    name: helpdesk
    ports: [3978]
    state: stopped
"""

RETURN = r"""
forwards:
  description: One for each port.
  type: list
  elements: dict
  returned: success
  contains:
    port:
      description: The port.
      type: int
    bind:
      description: The address that it listens, or listened, on. Null if there was nothing to stop.
      type: str
    state:
      description: V(started) or V(stopped).
      type: str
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

from ..module_utils._lifeboat.operations import forward


def main() -> None:
    run_module(
        forward.run,
        {
            "name": {"type": "str", "required": True},
            "container_id": {"type": "str"},
            "state": {"type": "str", "choices": ["started", "stopped"], "default": "started"},
            "ports": {"type": "list", "elements": "int"},
            "bind": {"type": "str"},
        },
    )


if __name__ == "__main__":
    main()
