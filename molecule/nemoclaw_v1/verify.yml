---
- name: Verify
  hosts: all
  gather_facts: false
  tasks:
    - name: Ask the agent for its memory, in the container that it had before
      ansible.builtin.command:
        argv: [docker, exec, "{{ workload }}", "{{ fabric }}", invoke, --agent, main, --runtime-id, "{{ runtime }}"]
      vars:
        runtime: "{{ (lookup('file', state_file) | from_json).resources[0].instances[0].attributes.runtime_id }}"
      changed_when: false
      register: answer

    - name: List the backups
      lifeboat.recovery.sandbox_backup_info:
        name: "{{ lifeboat_sandboxes[0].name }}"
        store: "{{ lifeboat_sandboxes[0].store }}"
      register: saved

    - name: Check that it remembers, and that its deployment was saved first
      ansible.builtin.assert:
        that:
          - answer.stdout == memory
          - "'deployment.tar' in saved.backups[0].attached"
