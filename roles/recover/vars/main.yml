---
# Tasks loop over its subjects: Ansible prints a loop's items, and an option can hold a credential.
__lifeboat_wanted: >-
  {{ lifeboat_sandboxes | lifeboat.recovery._targets(lifeboat_names, lifeboat_users, lifeboat_options, lifeboat_allow_revive) }}
