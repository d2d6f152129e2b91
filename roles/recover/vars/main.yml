---
# Tasks loop over its subjects: Ansible prints a loop's items, and an option can hold a credential.
__lifeboat_recover_targets: >-
  {{ lifeboat_sandboxes | lifeboat.recovery._targets(
       lifeboat_names, lifeboat_users, lifeboat_options, lifeboat_allow_revive,
       allow_recreate=lifeboat_allow_recreate | bool, allow_rebuild=lifeboat_allow_rebuild,
       labels=lifeboat_container_labels, project=lifeboat_compose_project,
       chosen=none if __lifeboat_is_choosing is defined else __lifeboat_chosen | default({})) }}
