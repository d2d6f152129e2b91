---
- name: Verify
  hosts: all
  gather_facts: false
  tasks:
    - name: Find the note in the replacement
      ansible.builtin.import_tasks: tasks/find_note.yml

    - name: Diagnose it
      lifeboat.recovery.sandbox_info:
        name: "{{ container }}"
        image: "{{ next_image }}"
        health: "{{ lifeboat_sandboxes[0].health | default(omit) }}"
      register: found

    - name: Restore the first backup into a throwaway container
      lifeboat.recovery.sandbox_drill:
        name: "{{ container }}"
        store: "{{ lifeboat_sandboxes[0].store }}"
        backup_id: with-the-note
      register: drilled

    - name: Check that it is a new container, healthy and on the wanted image
      ansible.builtin.assert:
        that:
          - found.sandboxes[0].healthy
          - found.sandboxes[0].up_to_date
          - found.sandboxes[0].container_id != drilled.backup.container_id
