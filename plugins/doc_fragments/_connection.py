# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  docker_host:
    description:
      - The engine's socket, as a C(unix://) URL. The engine must be on the host that the task runs on.
      - By default E(DOCKER_HOST), then the user's Docker context, then V(unix:///var/run/docker.sock).
    type: str
  gateway:
    description:
      - The name of the OpenShell gateway. The user's selected gateway is never changed.
      - By default the one that NemoClaw's registry gives for the sandbox, and then the selected one.
    type: str
  workspace:
    description: The OpenShell workspace.
    type: str
    default: default
  openshell:
    description: The OpenShell CLI. By default it is looked for on E(PATH), in C(~/.local/bin) and in system folders.
    type: path
  nemoclaw_dir:
    description: The folder of NemoClaw's registry, which is only read. By default C(~/.nemoclaw).
    type: path
  store:
    description:
      - The folder for backups, as an absolute path. By default C(~/.local/state/lifeboat/backups).
      - Backups hold credentials, and only their owner can read them.
    type: path
  timeout:
    description: Seconds to wait for one thing to come about, such as a phase or a healthy agent.
    type: int
    default: 120
  stall_timeout:
    description: Seconds that a transfer, or a request to the engine, may go without progress. Size never times out.
    type: int
    default: 60
attributes:
  check_mode:
    description: Runs the same checks and returns the planned actions, and writes nothing.
  diff_mode:
    description: Shows what changes. It shows the names of environment variables, never their values.
requirements:
  - Linux, and Python 3.9 or later
  - Docker SDK for Python 5.0.3 or later
  - For OpenShell sandboxes, OpenShell 0.0.105 to 0.0.110 with the Docker driver
notes:
  - Run it as the user who owns the sandbox. C(~) is that user's home in passwd, whatever E(HOME) says.
"""
