---
- name: Get hosts ready
  hosts: "{{ lifeboat_hosts | default('all') }}"
  gather_facts: false
  roles:
    - lifeboat.recovery.host
