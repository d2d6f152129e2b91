---
- name: Recover
  ansible.builtin.import_role:
    name: lifeboat.recovery.recover
