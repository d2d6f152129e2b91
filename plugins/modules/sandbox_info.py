#!/usr/bin/python
# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: sandbox_info
short_description: Find sandboxes and diagnose each layer
version_added: 1.0.0
author: The lifeboat.recovery authors (!UNKNOWN)
description:
  - Looks at the engine, gateway, phase, container, supervisor, Shields, agent, exec, forwards and inference route of
    each sandbox, and tells what M(lifeboat.recovery.sandbox_recover) would try first.
  - It writes nothing, and an unhealthy sandbox is not a failure.
options:
  image:
    description: The image that RV(sandboxes[].up_to_date) is judged against. By default the container's own.
    type: str
  since:
    description: Return RV(sandboxes[].incidents) since this time, such as V(24h) or V(2026-12-22T18:00+01:00).
    type: str
    version_added: 1.1.0
  allow_recreate:
    description: The option of M(lifeboat.recovery.sandbox_recover) that RV(sandboxes[].plan) assumes.
    type: bool
    default: true
  allow_rebuild:
    description: The option of M(lifeboat.recovery.sandbox_recover) that RV(sandboxes[].plan) assumes.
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
  - lifeboat.recovery._discovery
  - lifeboat.recovery._pin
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
  description: One for each sandbox. What could not be determined is null.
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
    workspace:
      description: Its OpenShell workspace.
      type: str
    deployment:
      description: The state directory of its NemoClaw v1 deployment.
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
        - What is unusual but not a fault, each with C(msg) and a C(code) of V(unregistered), V(record-missing),
          V(container-missing), V(agent-unknown), V(manifest-unread), V(shields-timer-lost), V(gpu-unavailable),
          V(state-shrunk), V(backup-not-good), V(backup-failing), V(upload-failing) or V(drill-failing).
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
      description: Whether it has the wanted image and a command that starts its agent, so that no recreate is due.
      type: bool
    ports:
      description: The agent's ports that should be forwarded, except those stopped on purpose.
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
          V(revive), V(recover-agent), V(restart), V(apply), V(recreate), V(rebuild) and V(start-forward).
      type: list
      elements: str
    may_pass:
      description: Whether M(lifeboat.recovery.sandbox_recover) would wait for the fault to pass, even with no plan.
      type: bool
    transaction:
      description: An open transaction, as M(lifeboat.recovery.sandbox_recreate) returns it, with C(abandoned).
      type: dict
    history:
      description:
        - The last 20 events of its audit trail, oldest first, each with C(time), C(action) and C(detail).
        - A call that acted ends in the action V(finished) or V(failed), or is marked V(interrupted) by the next.
      type: list
      elements: dict
    repairs:
      description: How many repairs by M(lifeboat.recovery.sandbox_recover) have C(succeeded) and C(failed).
      type: dict
    last_backup:
      description: The C(id) of its newest good backup in the store, and when it was C(created).
      type: dict
    backups:
      description:
        - When a good backup was last C(saved), and when one was last C(checked) to hold the current state.
        - When a backup was last C(sent) to restic, and when one was last C(drilled). Each is null for never.
      type: dict
      version_added: 1.1.0
    incidents:
      description:
        - With O(since), each time that it was broken or worked on, oldest first, with when that C(began) and C(ended).
        - The fault is in C(code) and C(msg), what was done in C(actions), and why that failed in C(failure).
        - C(down_seconds) is exact unless C(down_bound) is V(at least) or V(at most).
      type: list
      elements: dict
      version_added: 1.1.0
    log:
      description: If its container has crashed, the last 10 lines of its log, redacted.
      type: list
      elements: str
      version_added: 1.1.0
    progress:
      description:
        - While another run works on it, the C(step) reached, C(since) when, and the C(bytes) moved in that step.
        - In that run's recreate, restart or restore, the sandbox is not diagnosed, and its error is V(sandbox-busy).
      type: dict
    error:
      description: The lowest fault, in the form of RV(error). Null if it is healthy.
      type: dict
host:
  description: What concerns all sandboxes.
  type: dict
  returned: success
  contains:
    user:
      description: The user that the task ran as.
      type: str
    hostname:
      description: The host's own name.
      type: str
    platform:
      description: V(station), V(spark), V(jetson), V(wsl) or V(linux).
      type: str
    model:
      description: The product's name, as the firmware gives it.
      type: str
    gpu:
      description: The host's NVIDIA GPUs. Null if it has none.
      type: dict
      contains:
        devices:
          description: Each with a C(name) and, where known, C(index), C(uuid), C(memory_mib) and C(utilization).
          type: list
          elements: dict
        driver:
          description: The driver's version. Null if none is loaded.
          type: str
        fault:
          description: Why the driver cannot serve a new container, if it cannot.
          type: str
        busy:
          description: Whether any of them is busy.
          type: bool
        cdi:
          description: The CDI C(files), their C(state) of V(ok), V(stale), V(absent) or V(unknown), and a C(detail).
          type: dict
    store:
      description: The directory for backups.
      type: str
    check_mode:
      description: Whether the task ran in check mode, whether by option or by keyword.
      type: bool
    docker_host:
      description: The engine's socket, as it was found.
      type: str
    openshell:
      description: The OpenShell CLI, as it was found.
      type: str
    nemoclaw:
      description: The directory of the installed NemoClaw, as it was found.
      type: str
    findings:
      description:
        - What was seen and is not among the sandboxes, each with C(msg) and a C(code) of V(onboarding-unfinished),
          V(container-missing), V(gateway-unknown), V(deployment-unknown), V(rehearsal), V(backup-timer-failing) or
          V(backup-timer-stopped).
      type: list
      elements: dict
    containers:
      description: If there is no sandbox to look at, the C(name) and the Compose C(project) of each plain container.
      type: list
      elements: dict
      version_added: 1.1.0
    problems:
      description: Faults that may have hidden sandboxes, in the form of RV(error).
      type: list
      elements: dict
actions:
  description: Empty, since it changes nothing.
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

from ..module_utils._lifeboat.operations import info
from ..module_utils._specs import BACKOFF, HEALTH


def main() -> None:
    run_module(
        info.run,
        {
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
        required_by={"container_id": "name"},
    )


if __name__ == "__main__":
    main()
