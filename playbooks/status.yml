---
- name: Diagnose sandboxes
  ansible.builtin.import_playbook: _diagnose.yml
  vars:
    __lifeboat_goal: status

- name: Report on them
  ansible.builtin.import_playbook: _finish.yml
  vars:
    __lifeboat_goal: status
