---
- name: Recover sandboxes
  hosts: "{{ lifeboat_hosts | default('all') }}"
  gather_facts: false
  roles:
    - lifeboat.recovery.recover
