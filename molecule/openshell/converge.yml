---
- name: Recover
  hosts: all
  gather_facts: false
  environment: "{{ gateway_env }}"
  roles:
    - lifeboat.recovery.recover
