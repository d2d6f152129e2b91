---
argument_specs:
  main:
    short_description: Diagnose sandboxes and apply the lightest repair that works
    version_added: 1.0.0
    description:
      - With neither O(lifeboat_sandboxes) nor O(lifeboat_names), it takes every OpenShell sandbox of each user.
      - It tries them all, and sets C(lifeboat_results) to what M(lifeboat.recovery.sandbox_recover) said of each.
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
