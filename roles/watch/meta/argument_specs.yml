---
argument_specs:
  main:
    short_description: Install systemd units that heal sandboxes unattended
    version_added: 1.0.0
    description:
      - For each owner, it installs units that heal at boot and on a timer, restart forwards, and stop sandboxes through
        OpenShell before a shutdown.
      - With neither O(lifeboat_sandboxes) nor O(lifeboat_names), it takes every OpenShell sandbox of each user.
      - It also hands C(lifeboat_platform), C(lifeboat_max_backup_age), C(lifeboat_metrics_dir) and
        C(lifeboat_metrics_file) to the units' runs.
      - The host needs systemd, ansible-core 2.16 or later, the Docker SDK and, with a repository, git.
    options:
      lifeboat_sandboxes:
        description:
          - The sandboxes, each a dictionary of C(name), C(user) and module options. An empty list means none.
          - The modules' C(scope) is C(backup_scope), C(restore_scope) or C(recreate_scope) here.
        type: raw
      lifeboat_names:
        description:
          - Names, as a list or separated by commas. If O(lifeboat_sandboxes) is set too, this chooses among them.
        type: raw
      lifeboat_container_labels:
        version_added: 1.1.0
        description:
          - Choose the plain containers that have all of these labels, each V(KEY) or V(KEY=VALUE).
          - O(lifeboat_sandboxes) then only gives options. O(lifeboat_names) overrides this.
        type: raw
      lifeboat_compose_project:
        version_added: 1.1.0
        description: Likewise, choose the containers of this Compose project.
        type: raw
      lifeboat_users:
        description: The owners of the sandboxes, whom the role becomes. By default the connecting user.
        type: list
        elements: str
      lifeboat_options:
        description: Module options for every sandbox. An entry of O(lifeboat_sandboxes) overrides them.
        type: dict
      lifeboat_allow_revive:
        version_added: 1.1.0
        description: Whether a sandbox in Error may be revived. False here overrides a sandbox's own C(allow_revive).
        type: bool
        default: true
      lifeboat_allow_recreate:
        description: Whether a container may be replaced. False here overrides a sandbox's own C(allow_recreate).
        type: bool
        default: true
      lifeboat_allow_rebuild:
        description: Whether a sandbox in an Error that a revive does not fix may be deleted and created again, with its state.
        type: bool
        default: false
      lifeboat_watch_state:
        description: V(absent) removes the units and their files. It stops no sandbox, and keeps backups and journals.
        type: str
        choices: [present, absent]
        default: present
      lifeboat_watch_repository:
        description:
          - A git repository of this collection, from which the units keep themselves current. It may hold a credential.
          - With none, they run the copy that the role installs.
        type: str
        default: ""
      lifeboat_watch_ref:
        description: The branch, tag or full commit ID to follow. V(HEAD) is the repository's default branch.
        type: str
        default: HEAD
      lifeboat_watch_interval:
        description: Seconds from the end of one run to the next.
        type: int
        default: 300
      lifeboat_watch_jitter:
        description: The most seconds by which each run is delayed at random.
        type: int
        default: 60
      lifeboat_watch_backoff:
        description: The option C(backoff) of M(lifeboat.recovery.sandbox_recover), for the units' runs.
        type: dict
        default: {}
      lifeboat_watch_fetch_timeout:
        description: Seconds that the repository gets to answer.
        type: int
        default: 60
      lifeboat_watch_heal_timeout:
        description: Seconds after which a run is ended, and its copy counts as broken.
        type: int
        default: 3600
      lifeboat_watch_stop_timeout:
        description: Seconds for which stopping the sandboxes may hold up a shutdown.
        type: int
        default: 120
      lifeboat_watch_system:
        description:
          - Whether to become root, to switch linger on and order the shutdown before Docker's.
          - V(auto) tries, and goes on with a warning if it cannot.
        type: str
        choices: [auto, always, never]
        default: auto
      lifeboat_watch_environment:
        description: Environment variables for the units, such as E(DOCKER_HOST). They stay out of the unit files.
        type: dict
        default: {}
      lifeboat_watch_ansible_dir:
        description: The host's directory of C(ansible-pull), if that is not on the owner's path.
        type: str
        default: ""
      lifeboat_notify:
        version_added: 1.1.0
        description: A URL of Apprise's, or a list, to alert when an outcome changes. The host needs the Python package apprise.
        type: raw
        default: []
      lifeboat_watch_ping_url:
        version_added: 1.1.0
        description: The URL of a dead man's switch, which is fetched after each run after which nothing needs an operator.
        type: str
        default: ""
