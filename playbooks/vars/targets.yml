---
# Tasks loop over its subjects: Ansible prints a loop's items, and an option can hold a credential.
__lifeboat_wanted: >-
  {{ lifeboat_sandboxes | default(none) | lifeboat.recovery._targets(
       lifeboat_names | default(none), lifeboat_users | default(none), lifeboat_options | default(none),
       may_take_all=__lifeboat_goal not in ['stop', 'recreate', 'restore'] or lifeboat_all | default(false, true) | bool) }}
