#!/usr/bin/python
# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: sandbox_info
short_description: Find sandboxes and diagnose each layer
version_added: 0.1.0
author: The lifeboat.recovery authors (!UNKNOWN)
description:
  - Looks at the engine, gateway, phase, container, Shields, agent, exec, forwards and inference route of each sandbox,
    and tells what M(lifeboat.recovery.sandbox_recover) would try first.
  - It writes nothing, and ill health is not a failure.
options:
  name:
    description:
      - The name of an OpenShell sandbox, or of a plain container. It is a failure if there is none.
      - Without it, every OpenShell sandbox of the user is taken. A plain container must always be named.
    type: str
  container_id:
    description: A pin. The task fails, and touches nothing, unless the sandbox's container has this ID. Its first 12
      digits are enough.
    type: str
  image:
    description: The image that RV(sandboxes[].up_to_date) is judged against. By default the container's own.
    type: str
  allow_recreate:
    description: The option of M(lifeboat.recovery.sandbox_recover) that RV(sandboxes[].plan) assumes.
    type: bool
    version_added: 0.2.0
    default: true
  allow_rebuild:
    description: The option of M(lifeboat.recovery.sandbox_recover) that RV(sandboxes[].plan) assumes.
    type: bool
    version_added: 0.2.0
    default: false
attributes:
  check_mode:
    support: full
  diff_mode:
    support: N/A
    details: It changes nothing.
extends_documentation_fragment:
  - lifeboat.recovery._connection
  - lifeboat.recovery._health
  - lifeboat.recovery._backoff
"""

EXAMPLES = r"""
- name: Diagnose every OpenShell sandbox of this user
  lifeboat.recovery.sandbox_info:
  register: found

- name: Diagnose a plain container
  lifeboat.recovery.sandbox_info:
    name: notes
    health:
      http: {port: 8080, path: /health}
"""

RETURN = r"""
sandboxes:
  description: One for each sandbox. What could not be learnt is null.
  type: list
  elements: dict
  returned: success
  contains:
    name:
      description: Its name.
      type: str
    user:
      description: Its owner.
      type: str
    gateway:
      description: Its OpenShell gateway.
      type: str
    kind:
      description: V(openshell) or V(plain).
      type: str
    agent:
      description: The agent that NemoClaw's registry names.
      type: str
    profile:
      description: The agent's profile, with its C(source), its C(kind), and its C(forwards) by C(port) and C(purpose).
      type: dict
    sources:
      description: Whether the C(registry), the C(gateway) and the C(engine) know it. Null if one could not be asked.
      type: dict
    findings:
      description:
        - What is odd without being a fault, each with C(msg) and a C(code) of V(unregistered), V(record-missing),
          V(container-missing), V(agent-unknown), V(manifest-unread) or V(shields-timer-lost).
      type: list
      elements: dict
    recreate:
      description: How its container can be replaced, which is V(in-steps), V(in-one-call) or V(never).
      type: str
    container_id:
      description: Its container. During a transaction, the original one.
      type: str
    image_id:
      description: That container's image.
      type: str
    healthy:
      description: Whether every layer was proven.
      type: bool
    stopped:
      description: Whether it is stopped on purpose.
      type: bool
    up_to_date:
      description: Whether it has the wanted image, and a command that starts its agent.
      type: bool
    ports:
      description: The agent's ports that should be forwarded, less those stopped on purpose.
      type: list
      elements: int
    layers:
      description:
        - The layers that could be looked at, lowest first, each with C(name), C(detail), the facts behind it as
          C(evidence), and a C(status) of V(ok), V(failed) or V(unknown). Find a layer by its name.
      type: list
      elements: dict
    plan:
      description:
        - The repairs to try, out of V(start-gateway), V(settle), V(restore-shields-access), V(start), V(save),
          V(recover-agent), V(restart), V(recreate), V(rebuild) and V(start-forward).
      type: list
      elements: str
    may_pass:
      description: Whether M(lifeboat.recovery.sandbox_recover) would wait for the fault to pass, even with no plan.
      type: bool
      version_added: 0.3.0
    transaction:
      description: An open transaction, as M(lifeboat.recovery.sandbox_recreate) returns it, with C(abandoned).
      type: dict
    error:
      description: The lowest fault, in the shape of RV(error).
      type: dict
host:
  description: What concerns all sandboxes.
  type: dict
  returned: success
  contains:
    user:
      description: The user that the task ran as.
      type: str
    store:
      description: The folder for backups.
      type: str
    check_mode:
      description: Whether the task ran in check mode, be that by option or by keyword.
      type: bool
    docker_host:
      description: The engine's socket, as it was found.
      type: str
    openshell:
      description: The OpenShell CLI, as it was found.
      type: str
    nemoclaw:
      description: The folder of the installed NemoClaw, as it was found.
      type: str
    findings:
      description:
        - What was seen and is not among the sandboxes, each with C(msg) and a C(code) of V(onboarding-unfinished),
          V(container-missing), V(gateway-unknown) or V(rehearsal).
      type: list
      elements: dict
    problems:
      description: Faults that may have hidden sandboxes, in the shape of RV(error).
      type: list
      elements: dict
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

from ..module_utils._lifeboat.operations import info
from ..module_utils._module import BACKOFF, HEALTH, run_module


def main() -> None:
    run_module(
        info.run,
        {
            "name": {"type": "str"},
            "container_id": {"type": "str"},
            "image": {"type": "str"},
            "allow_recreate": {"type": "bool", "default": True},
            "allow_rebuild": {"type": "bool", "default": False},
            **HEALTH,
            **BACKOFF,
        },
        read_only=True,
        required_by={"container_id": "name"},
    )


if __name__ == "__main__":
    main()
