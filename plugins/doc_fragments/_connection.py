# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  docker_host:
    description:
      - The socket of Docker or Podman, as a C(unix://) URL. The engine must be on the target.
      - By default E(DOCKER_HOST), then the user's Docker context, then V(unix:///var/run/docker.sock).
    type: str
  gateway:
    description:
      - The name of the OpenShell gateway. The user's selected gateway is never changed.
      - By default the one that NemoClaw's registry gives for the sandbox, and then the one that its container names.
    type: str
  gateway_service:
    description:
      - The systemd user unit that runs the gateway, which is started if the gateway is down.
      - By default C(openshell-gateway) or C(nemoclaw-openshell-gateway), if it is set up for the gateway's port.
    type: str
  gateway_database:
    description:
      - The gateway's SQLite file, in which a revive changes the phase of a sandbox.
      - By default it is found from the running gateway, NemoClaw's registry, the gateway's unit and the usual places.
    type: path
    version_added: 1.1.0
  allow_revive:
    description:
      - Whether a sandbox in the phase Error on OpenShell 0.0.111 to 0.0.116 may be revived, which changes that phase
        to Stopped in the gateway's database. It keeps its ID, container and files.
    type: bool
    default: true
    version_added: 1.1.0
  profile:
    description:
      - Describes the agent of an OpenShell sandbox, as a dictionary or the path of a YAML or JSON file on the target.
      - It takes C(runtime.kind), C(forward_ports), C(health_probe) and C(config.dir) as a NemoClaw manifest does, and
        also C(restart_command), C(extra_paths) and C(check_inference).
      - What it leaves out comes from the installed NemoClaw's manifest, or from a built-in one.
    type: raw
  allow_acl_loss:
    description:
      - Recreate or restore a container from a copy that lacks ACLs, since it had no direct view of the files.
      - Otherwise that is refused with V(acl-unknown), if the loss of an ACL could widen access to a file.
    type: bool
    default: false
  check_gpu:
    description:
      - Refuse to stop a sandbox, with V(gpu-unavailable), while the host could not give it its GPU back.
      - The same goes for a start whose failure would be final, and for a repair that recreates a stopped sandbox.
      - Turn it off to stop one anyway, as fixing a driver may need.
    type: bool
    default: true
  forwarding:
    description: How host forwards are started.
    type: dict
    suboptions:
      shape:
        description:
          - V(ssh) is C(openshell forward start), and V(service) is C(openshell forward service).
          - V(auto) is the one that the installed NemoClaw takes for its own.
        type: str
        choices: [auto, ssh, service]
        default: auto
      handoff_timeout:
        description: Seconds to keep trying while the gateway says that a Ready sandbox is not ready.
        type: int
        default: 60
      listener_retries:
        description: How often to try again when the local listener fails to open.
        type: int
        default: 3
      list_timeout:
        description: Seconds to wait for a new forward to show in C(openshell forward list).
        type: int
        default: 15
  workspace:
    description:
      - The OpenShell workspace. By default sandboxes are found in all of them.
      - A name that several workspaces have means the one in V(default).
    type: str
  deployment_dirs:
    description:
      - The state directories of NemoClaw v1 deployments, as given to C(nemoclaw apply --state-dir).
      - After these, C(.nemoclaw), C(.local/deployment) and C(state) are tried, in the home and two levels below it.
    type: list
    elements: path
  deployment_environment_file:
    description: A file on the target with a C(NAME=value) line for each credential that C(nemoclaw apply) needs.
    type: path
  openshell:
    description:
      - The path of the OpenShell CLI.
      - By default E(NEMOCLAW_OPENSHELL_BIN), or else on E(PATH), in C(~/.local/bin) and in system directories.
    type: path
  nemoclaw_dir:
    description: The directory of NemoClaw's registry and locks. By default C(~/.nemoclaw).
    type: path
  store:
    description:
      - The directory for backups, as an absolute path on the target. By default C(~/.local/state/lifeboat/backups).
      - Backups hold credentials, and only their owner can read them.
    type: path
  restic:
    description:
      - A restic repository that holds copies of the backups, encrypted and deduplicated.
      - M(lifeboat.recovery.sandbox_backup) sends to it, and the modules that read backups see what it has.
    type: dict
    suboptions:
      repository:
        description:
          - Any that restic supports, such as an absolute path or V(sftp:backup@nas:/srv/restic).
          - One whose URL holds a password goes in O(restic.environment_file), as E(RESTIC_REPOSITORY).
        type: str
      password_file:
        description: A file on the target that holds the repository's password.
        type: path
      environment_file:
        description: A file on the target with a C(NAME=value) on each line, for restic's and its storage's variables.
        type: path
      options:
        description: Restic's extended options, each as C(key=value). They show on its command line.
        type: list
        elements: str
      executable:
        description: The program. By default C(restic), on E(PATH), in C(~/.local/bin) or in system directories.
        type: path
      init:
        description: Create the repository if there is none. A disk that is not mounted looks the same.
        type: bool
        default: false
      keep:
        description: In the repository, this takes the place of C(keep) of M(lifeboat.recovery.sandbox_backup).
        type: int
      keep_within:
        description: The same for C(keep_within).
        type: str
      keep_daily:
        description: The same for C(keep_daily).
        type: int
      keep_weekly:
        description: The same for C(keep_weekly).
        type: int
  timeout:
    description: Seconds to wait for one thing to happen, such as a phase or a healthy agent.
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
  - For OpenShell sandboxes, the C(openshell) command
  - With O(restic), restic 0.14 or later
  - To read agent manifests in YAML, PyYAML
notes:
  - Run it as the user who owns the sandbox. C(~) is that user's home in passwd, whatever E(HOME) says.
"""
