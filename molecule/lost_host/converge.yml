---
- name: Back up on the first host
  ansible.builtin.import_playbook: lifeboat.recovery.backup
  vars:
    lifeboat_hosts: lost
