---
- name: Verify
  hosts: all
  gather_facts: false
  tasks:
    - name: Ask the agent for its memory, and read the volume
      ansible.builtin.command:
        argv:
          - docker
          - exec
          - "{{ container }}"
          - sh
          - -c
          - wget -q -O- http://127.0.0.1:18789/memory/a.md && cat /data/schema
      changed_when: false
      register: answer

    - name: Inspect the containers
      ansible.builtin.shell: docker inspect $(docker ps --all --quiet --filter name={{ container | quote }})
      changed_when: false
      register: inspected

    - name: Verify the backups
      lifeboat.recovery.sandbox_backup_info:
        name: "{{ container }}"
        store: "{{ lifeboat_sandboxes[0].store }}"
        verify: true
      register: saved

    - name: Check that the original is back with its data, and that what the replacement wrote is kept
      ansible.builtin.assert:
        that:
          - answer.stdout_lines == [memory, '1']
          - containers | map(attribute='Id') | list == [old_id]
          - containers[0].HostConfig.RestartPolicy.Name == 'unless-stopped'
          - saved.backups | selectattr('verified') | map(attribute='kind') | sort == ['safety', 'transaction']
      vars:
        containers: "{{ inspected.stdout | from_json }}"
