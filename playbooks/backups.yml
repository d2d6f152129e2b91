---
- name: Check that there is a host
  ansible.builtin.import_playbook: _has_hosts.yml

- name: Look at backups
  hosts: "{{ __lifeboat_pattern }}"
  gather_facts: false
  strategy: linear
  # The table names a host that is offline or has failed, and shows the others.
  ignore_unreachable: true
  any_errors_fatal: false
  vars_files: [vars/hosts.yml, vars/targets.yml]
  vars:
    __lifeboat_goal: backups
    __lifeboat_action: "{{ lifeboat_action | default('list', true) }}"
    __lifeboat_fetch_dir: "{{ lifeboat_fetch_dir | default('lifeboat-fetched', true) | expanduser | realpath }}"
    __lifeboat_is_narrowed: >-
      {{ query('ansible.builtin.varnames', '^lifeboat_(names|container_labels|compose_project)$') | length > 0 }}
    # An entry can have a store of its own. Every other name is found with the options that all share.
    __lifeboat_for_others: >-
      {{ [] if __lifeboat_is_narrowed or lifeboat_sandboxes | default(none) is none
         else none | lifeboat.recovery._targets(none, lifeboat_users | default(none), lifeboat_options | default(none)) }}
    __lifeboat_calls: "{{ __lifeboat_wanted + __lifeboat_for_others }}"
  roles: [lifeboat.recovery.ssh_alive]
  tasks:
    - name: Check the variables # noqa: run-once[task]
      lifeboat.recovery._backup_table:
        only_check: true
      run_once: true

    - name: Choose by label
      ansible.builtin.include_role:
        name: lifeboat.recovery.choose
      vars:
        __lifeboat_to_choose: "{{ __lifeboat_wanted }}"
      when: __lifeboat_is_narrowed

    - name: Deal with the backups
      ansible.builtin.import_tasks: tasks/backups.yml

    - name: Make the table # noqa: run-once[task]
      lifeboat.recovery._backup_table:
        action: "{{ __lifeboat_action }}"
      run_once: true
      register: __lifeboat_table

    - name: Show the table # noqa: run-once[task]
      ansible.builtin.debug:
        msg: "{{ __lifeboat_table.lines }}"
      run_once: true
      vars:
        __lifeboat_shown_as: table

    - name: Fail if something was not done # noqa: run-once[task]
      ansible.builtin.fail:
        msg: See the table.
      run_once: true
      when: __lifeboat_table.has_failed
      vars:
        __lifeboat_shown_as: unless_after_table
