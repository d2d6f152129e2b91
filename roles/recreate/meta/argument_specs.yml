---
argument_specs:
  main:
    short_description: Replace containers step by step, with room for your own checks
    version_added: 1.0.0
    description:
      - It needs O(lifeboat_sandboxes), O(lifeboat_names) or O(lifeboat_all).
      - It takes the sandboxes one at a time, and stops at the first that fails, which is rolled back.
      - A sandbox that already has the wanted image, and a command that starts its agent, is skipped.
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
      lifeboat_all:
        description: Take every OpenShell sandbox of each user, when none is named.
        type: bool
        default: false
      lifeboat_image:
        description: The image for sandboxes that have no C(image) of their own. By default each keeps the one it has.
        type: str
        default: ""
      lifeboat_force:
        description: Recreate even a sandbox that would be skipped.
        type: bool
        default: false
      lifeboat_before_stop:
        description:
          - The absolute path of a task file to run before each sandbox is stopped. A failure in it prevents the recreate.
          - It can use C(lifeboat_sandbox), as M(lifeboat.recovery.sandbox_info) returns it.
        type: str
        default: ""
      lifeboat_before_commit:
        description:
          - The absolute path of a task file to run once the replacement is proven. A failure in it rolls back.
          - It can also use C(lifeboat_transaction), as M(lifeboat.recovery.sandbox_recreate) returns it.
        type: str
        default: ""
      lifeboat_allow_rebuild:
        description:
          - Needed on OpenShell 0.0.111 to 0.0.116 only where no revive is possible. A failed replacement is then undone
            by deleting the sandbox and creating it again, and the transaction is one task, with no room for
            O(lifeboat_before_commit).
        type: bool
        default: false
      lifeboat_pull:
        version_added: 1.1.0
        description: Whether to pull the new image first, as the sandbox's owner. Nothing is stopped if that fails.
        type: bool
        default: false
