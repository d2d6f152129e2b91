---
- name: Check that there is a host
  ansible.builtin.import_playbook: _has_hosts.yml

- name: Watch sandboxes
  hosts: "{{ lifeboat_hosts | default('all') }}"
  gather_facts: false
  roles:
    - lifeboat.recovery.watch
