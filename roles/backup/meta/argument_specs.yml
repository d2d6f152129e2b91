---
argument_specs:
  main:
    short_description: Back up sandboxes now, or install a timer that does
    version_added: 1.0.0
    description:
      - With neither O(lifeboat_sandboxes) nor O(lifeboat_names), it takes every OpenShell sandbox of each user.
      - It tries them all, and sets C(lifeboat_backups) to the C(backup) that M(lifeboat.recovery.sandbox_backup)
        returned for each, with its C(name).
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
      lifeboat_label:
        description: A label for the backups that are made now. A sandbox's own C(label) overrides it.
        type: str
      lifeboat_backup_schedule:
        description:
          - With a calendar event of systemd's, such as V(daily) or V(*-*-* 03:00), each owner gets a timer, and no
            backup is made now. Sandboxes that were scheduled before stay on it.
          - V(never) takes the chosen sandboxes off the timer. With none chosen, or none left, it removes the timer.
        type: str
      lifeboat_backup_jitter:
        description: The most seconds by which each run of the timer is delayed at random.
        type: int
        default: 900
      lifeboat_backup_check_every:
        version_added: 1.1.0
        description:
          - How often a run of the timer also reads every backup in the store and drills the newest, as in V(36h) or
            V(7d). V(never) turns that off.
        type: str
        default: 7d
      lifeboat_backup_check_start:
        version_added: 1.1.0
        description: Whether that drill also starts the workload on the restored copy, and checks its health.
        type: bool
        default: false
      lifeboat_backup_environment:
        description: Environment variables for the timer, such as E(DOCKER_HOST). Its runs get nothing from a login shell.
        type: dict
      lifeboat_notify:
        version_added: 1.1.0
        description: A URL of Apprise's, or a list, to alert when the timer's runs begin or cease to fail. The host needs the Python package apprise.
        type: raw
        default: []
      lifeboat_backup_ping_url:
        version_added: 1.1.0
        description: The URL of a dead man's switch, which is fetched after each run of the timer that succeeds.
        type: str
        default: ""
