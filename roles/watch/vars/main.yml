---
# All that an owner's units need to run the playbooks by themselves, this role's included.
__lifeboat_watch_shared:
  lifeboat_allow_recreate: "{{ lifeboat_allow_recreate | bool }}"
  lifeboat_allow_rebuild: "{{ lifeboat_allow_rebuild | bool }}"
  lifeboat_platform: "{{ lifeboat_platform | default('') }}"
  lifeboat_metrics_dir: "{{ lifeboat_metrics_dir | default('') }}"
  lifeboat_metrics_file: "{{ lifeboat_metrics_file | default('') }}"
  lifeboat_max_backup_age: "{{ lifeboat_max_backup_age | default('') }}"
  lifeboat_notify: "{{ lifeboat_notify }}"
  lifeboat_watch_ping_url: "{{ lifeboat_watch_ping_url }}"
  lifeboat_watch_repository: "{{ lifeboat_watch_repository or '' }}"
  lifeboat_watch_ref: "{{ lifeboat_watch_ref | string }}"
  lifeboat_watch_interval: "{{ lifeboat_watch_interval }}"
  lifeboat_watch_jitter: "{{ lifeboat_watch_jitter }}"
  lifeboat_watch_backoff: "{{ lifeboat_watch_backoff or {} }}"
  lifeboat_watch_fetch_timeout: "{{ lifeboat_watch_fetch_timeout }}"
  lifeboat_watch_heal_timeout: "{{ lifeboat_watch_heal_timeout }}"
  lifeboat_watch_stop_timeout: "{{ lifeboat_watch_stop_timeout }}"
  lifeboat_watch_environment: "{{ lifeboat_watch_environment or {} }}"
  lifeboat_watch_ansible_dir: "{{ lifeboat_watch_ansible_dir or '' }}"

__lifeboat_watch_owners: >-
  {{ lifeboat_sandboxes | lifeboat.recovery._targets(
       lifeboat_names, lifeboat_users, lifeboat_options, lifeboat_allow_revive,
       allow_recreate=lifeboat_allow_recreate | bool, allow_rebuild=lifeboat_allow_rebuild,
       labels=lifeboat_container_labels, project=lifeboat_compose_project)
     | lifeboat.recovery._watch_owners(none | lifeboat.recovery._targets(none, lifeboat_users), __lifeboat_watch_shared) }}

# Tasks loop over positions: Ansible prints a loop's items, and a variable can hold a credential.
__lifeboat_watch_positions: "{{ range(__lifeboat_watch_owners | length) | list }}"
__lifeboat_watch_owner: "{{ __lifeboat_watch_owners[__lifeboat_index] }}"
__lifeboat_watch_with_system_side: >-
  {{ [] if lifeboat_watch_system == 'never'
     else __lifeboat_watch_checks.results | selectattr('has_system_side') | map(attribute='owner') | list }}
