---
__lifeboat_state: "{{ hostvars.localhost.__lifeboat_rollout | default({}) }}"
__lifeboat_controller: "{{ hostvars.localhost.inventory_hostname }}"
# A group that exists may well be empty.
__lifeboat_if_none_matched: >-
  {{ [] if lifeboat_hosts | default('all') != 'all' and lifeboat_hosts | string in groups else ['localhost'] }}
