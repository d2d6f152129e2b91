---
# Tasks loop over its subjects: Ansible prints a loop's items, and an option can hold a credential.
__lifeboat_recover_targets: >-
  {{ lifeboat_sandboxes | lifeboat.recovery._targets(
       lifeboat_names, lifeboat_users, lifeboat_options, lifeboat_allow_revive,
       allow_recreate=lifeboat_allow_recreate | bool, allow_rebuild=lifeboat_allow_rebuild) }}
