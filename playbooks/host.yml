---
- name: Check that there is a host
  ansible.builtin.import_playbook: _has_hosts.yml

- name: Get hosts ready
  hosts: "{{ __lifeboat_pattern }}"
  vars_files: [vars/hosts.yml]
  gather_facts: false
  roles:
    - lifeboat.recovery.host
