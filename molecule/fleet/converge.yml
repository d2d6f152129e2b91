---
- name: Recover the fleet
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Run the playbook
      ansible.builtin.import_tasks: ../shared/tasks/needs_someone.yml
      vars:
        playbook: recover
