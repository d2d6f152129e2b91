---
- name: Verify
  hosts: all
  gather_facts: false
  tasks:
    - name: Ask the agent for its memory
      ansible.builtin.command:
        argv: [docker, exec, "{{ container }}", wget, -q, -O-, "http://127.0.0.1:18789/memory/a.md"]
      changed_when: false
      register: answer

    - name: List the containers
      ansible.builtin.command:
        argv: [docker, ps, --all, --quiet, --no-trunc, --filter, "name={{ container }}"]
      changed_when: false
      register: containers

    - name: Verify the backups
      lifeboat.recovery.sandbox_backup_info:
        name: "{{ container }}"
        store: "{{ lifeboat_sandboxes[0].store }}"
        verify: true
      register: saved

    - name: Check that one new container holds the memory, and that the old one's state is safe
      ansible.builtin.assert:
        that:
          - answer.stdout == memory
          - containers.stdout_lines | length == 1
          - saved.backups | map(attribute='verified') | unique | list == [true]
          - saved.backups[0].container_id != containers.stdout
          - saved.backups[0].outside_changes == ['/usr/local/bin/agent-answer']
