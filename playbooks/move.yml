---
- name: Check the two hosts
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Check that both are in the inventory
      ansible.builtin.assert:
        that:
          - lifeboat_source_host | default('') in groups.all
          - lifeboat_target_host | default('') in groups.all
          - lifeboat_source_host != lifeboat_target_host
        fail_msg: Set lifeboat_source_host and lifeboat_target_host to two hosts of the inventory.
        quiet: true

# The other host's tasks are delegated, so that one `rescue` sees the failures of both.
- name: Move sandboxes
  hosts: "{{ lifeboat_source_host | default([]) }}"
  gather_facts: false
  vars_files: [vars/targets.yml, vars/move.yml]
  roles: [lifeboat.recovery.ssh_alive]
  tasks:
    - name: Check the variables
      lifeboat.recovery._backup_table:
        only_check: true

    - name: Choose by label
      ansible.builtin.include_role:
        name: lifeboat.recovery.choose
      vars:
        __lifeboat_to_choose: "{{ __lifeboat_wanted }}"

    - name: Check that sandboxes were chosen by name or by label
      ansible.builtin.assert:
        that: __lifeboat_wanted | length > 0 and __lifeboat_wanted | rejectattr('subject.name') | list | length == 0
        fail_msg: Choose what to move with lifeboat_names, lifeboat_compose_project or lifeboat_container_labels.
        quiet: true

    - name: Freeze the options of both hosts
      ansible.builtin.set_fact:
        __lifeboat_here: "{{ dict(__lifeboat_wanted_names | zip(__lifeboat_wanted)) }}"
        __lifeboat_there: "{{ dict(__lifeboat_wanted_names | zip(__lifeboat_wanted_there)) }}"
      no_log: true

    - name: Send the state while the sandboxes run, and check the other host
      ansible.builtin.import_tasks: tasks/move_prepare.yml

    - name: Move them, or start them here again
      ansible.builtin.include_tasks: tasks/move.yml
      when: not ansible_check_mode

    - name: Show the result
      ansible.builtin.debug:
        msg:
          - >-
            {{ __lifeboat_here | join(', ') }}: {{ 'would be moved' if ansible_check_mode else 'moved' }}
            from {{ inventory_hostname }} to {{ lifeboat_target_host }}.
          - >-
            {{ 'Check mode: the other host was not checked.' if ansible_check_mode
               else 'What was on ' ~ inventory_hostname ~ ' stays there, stopped, with any files that `excludes` leaves out.' }}
      vars:
        __lifeboat_shown_as: table
