---
- name: Recover the fleet
  hosts: localhost
  gather_facts: false
  tasks:
    # Status 2 would end molecule too, so the playbook runs as a command.
    - name: Run the playbook, which must ask for someone
      ansible.builtin.command:
        argv:
          - ansible-playbook
          - --inventory={{ lookup('ansible.builtin.env', 'MOLECULE_EPHEMERAL_DIRECTORY') }}/inventory/world.json
          - lifeboat.recovery.recover
      register: played
      changed_when: true
      failed_when: played.rc != 2

    - name: Show what it said
      ansible.builtin.debug:
        var: played.stdout_lines
