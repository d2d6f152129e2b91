---
- name: Move to an image that spoils the data and fails
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Run the playbook
      ansible.builtin.import_tasks: ../shared/tasks/needs_someone.yml
      vars:
        playbook: recreate
