---
- name: Install or remove the timer
  hosts: "{{ __lifeboat_pattern }}"
  vars_files: [vars/hosts.yml]
  gather_facts: false
  # The report names a host that is offline.
  ignore_unreachable: true
  any_errors_fatal: false
  tags: lifeboat_change
  roles: [lifeboat.recovery.ssh_alive]
  tasks:
    - name: Set the timer
      ansible.builtin.include_role:
        name: lifeboat.recovery.backup
      when: lifeboat_backup_schedule | default('', true) | length > 0

- name: Back up sandboxes
  ansible.builtin.import_playbook: _fleet.yml
  vars:
    __lifeboat_goal: backup
