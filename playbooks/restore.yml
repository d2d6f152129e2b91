---
- name: Restore sandboxes
  ansible.builtin.import_playbook: _fleet.yml
  vars:
    __lifeboat_goal: restore
