---
- name: Verify
  hosts: heir
  gather_facts: false
  tasks:
    - name: Look at the state
      ansible.builtin.import_tasks: tasks/fingerprint.yml

    - name: Ask the agent for its memory
      ansible.builtin.command:
        argv: [docker, exec, "{{ container }}", wget, -q, -O-, "http://127.0.0.1:18789/memory/a.md"]
      changed_when: false
      register: answer

    - name: List the backups
      lifeboat.recovery.sandbox_backup_info:
        name: "{{ container }}"
        store: "{{ lifeboat_sandboxes[0].store }}"
        restic: "{{ lifeboat_sandboxes[0].restic }}"
      register: saved

    - name: Check that the state is identical, and came from restic alone
      ansible.builtin.assert:
        that:
          - fingerprint.stdout == lookup('ansible.builtin.file', notes ~ '/fingerprint')
          - answer.stdout == memory
          - saved.backups | map(attribute='kind') | list == ['safety', 'regular']
          - saved.backups[1].host == 'lost' and saved.backups[1].path is none
