---
# Tasks loop over subjects and positions: Ansible prints a loop's items, and an option can hold a credential.
__lifeboat_to_save: >-
  {{ lifeboat_sandboxes | lifeboat.recovery._targets(
       lifeboat_names, lifeboat_users, lifeboat_options, lifeboat_allow_revive,
       backup_variables={'lifeboat_label': lifeboat_label},
       labels=lifeboat_container_labels, project=lifeboat_compose_project,
       chosen=none if __lifeboat_is_choosing is defined or __lifeboat_is_for_timer is defined else __lifeboat_chosen | default({})) }}

__lifeboat_timer_settings:
  schedule: "{{ lifeboat_backup_schedule }}"
  jitter: "{{ lifeboat_backup_jitter }}"
  check_every: "{{ lifeboat_backup_check_every }}"
  check_start: "{{ lifeboat_backup_check_start }}"
  lifeboat_notify: "{{ lifeboat_notify }}"
  lifeboat_backup_ping_url: "{{ lifeboat_backup_ping_url }}"
  environment: "{{ lifeboat_backup_environment or {} }}"
__lifeboat_timer_owners: >-
  {{ __lifeboat_to_save | lifeboat.recovery._watch_owners(
       none | lifeboat.recovery._targets(none, lifeboat_users), __lifeboat_timer_settings, 'backup') }}
