---
- name: Undo the last upgrade
  ansible.builtin.import_playbook: _fleet.yml
  vars:
    __lifeboat_goal: rollback
