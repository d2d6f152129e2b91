---
- name: Recover
  hosts: all
  gather_facts: false
  roles:
    - lifeboat.recovery.recover
