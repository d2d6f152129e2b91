---
- name: Recover
  ansible.builtin.import_playbook: lifeboat.recovery.recover
