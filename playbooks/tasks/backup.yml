---
- name: Back up
  ansible.builtin.import_role:
    name: lifeboat.recovery.backup
    tasks_from: save
