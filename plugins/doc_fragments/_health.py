# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  health:
    description:
      - How to tell that the workload is healthy, by O(health.command) or O(health.http) but not both.
      - By default NemoClaw's control helper is asked, or else the container's health check, or else it must be running.
    type: dict
    suboptions:
      command:
        description: A command to run inside, as a list of arguments. It passes with status 0. Put no secret in it.
        type: list
        elements: str
      http:
        description:
          - A GET request to a port of the sandbox.
          - A plain container is reached through its published port or its address. An OpenShell sandbox needs
            C(curl) or C(wget) inside.
        type: dict
        suboptions:
          port:
            description: The port inside the sandbox.
            type: int
            required: true
          path:
            description: The path to ask for.
            type: str
            default: /
          status:
            description: The status codes that pass.
            type: list
            elements: int
            default: [200]
      settle:
        description:
          - Seconds for which the check must keep passing after something was started.
          - By default 25 for a NemoClaw agent, which can serve for 20 s and then stop answering, and 5 otherwise.
        type: float
      timeout:
        description:
          - Seconds for which O(health.command), or O(health.http) of a plain container, may be silent. By default 15.
          - A plain container that is silent for that long twice in a row is unhealthy.
        type: float
        version_added: 1.1.0
"""
