---
- name: Put the image through a restore, a crash, a rollback and an upgrade
  hosts: all
  gather_facts: false
  vars:
    sandbox: "{{ lifeboat_sandboxes[0] }}"
  module_defaults:
    group/lifeboat.recovery.sandbox:
      name: "{{ container }}"
      store: "{{ sandbox.store }}"
    lifeboat.recovery.sandbox: "{{ sandbox }}"
    lifeboat.recovery.sandbox_backup: "{{ sandbox }}"
    lifeboat.recovery.sandbox_recover: "{{ sandbox }}"
    lifeboat.recovery.sandbox_recreate: "{{ sandbox }}"
    lifeboat.recovery.sandbox_restore: "{{ sandbox | dict2items | rejectattr('key', 'in', ['paths', 'excludes']) | items2dict }}"
  tasks:
    - name: Start it, and wait until it is healthy
      lifeboat.recovery.sandbox: # noqa: args[module]
        state: started
      register: original

    - name: Leave a note in its state
      ansible.builtin.import_tasks: tasks/write_note.yml
      vars:
        text: "{{ memory }}"

    - name: Back it up
      lifeboat.recovery.sandbox_backup: # noqa: args[module]
        label: with-the-note

    - name: Spoil the note
      ansible.builtin.import_tasks: tasks/write_note.yml
      vars:
        text: spoilt

    - name: Restore the backup
      lifeboat.recovery.sandbox_restore: # noqa: args[module]
        container_id: "{{ original.container_id }}"
        backup_id: with-the-note

    - name: Find the note after the restore
      ansible.builtin.import_tasks: tasks/find_note.yml

    - name: Kill it
      ansible.builtin.command:
        argv: [docker, kill, "{{ container }}"]
      changed_when: true

    - name: Recover it, with no more than a start
      lifeboat.recovery.sandbox_recover:
        allow_recreate: false
      register: recovered
      failed_when: recovered is failed or recovered.sandboxes[0].outcome != 'repaired'

    - name: Prove a replacement and roll it back, then replace it for good
      lifeboat.recovery.sandbox_recreate: # noqa: args[module]
        container_id: "{{ original.container_id }}"
        image: "{{ next_image }}"
        state: "{{ item }}"
      loop: [proven, rolled_back, committed]
