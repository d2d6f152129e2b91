---
- name: Diagnose sandboxes
  hosts: "{{ lifeboat_hosts | default('all') }}"
  gather_facts: false
  vars_files:
    - vars/targets.yml
  tasks:
    - name: Choose the sandboxes
      ansible.builtin.import_tasks: tasks/fix_targets.yml

    - name: Look at the sandboxes
      lifeboat.recovery.sandbox_info:
        allow_recreate: >-
          {{ (lifeboat_allow_recreate | default(none) is none or lifeboat_allow_recreate | bool)
             and __lifeboat_target.sandbox_info.allow_recreate | default(true) }}
        allow_rebuild: >-
          {{ __lifeboat_target.sandbox_info.allow_rebuild | default(lifeboat_allow_rebuild | default(false, true)) }}
      module_defaults:
        lifeboat.recovery.sandbox_info: "{{ __lifeboat_target.sandbox_info }}"
      become: "{{ true if __lifeboat_target.user else omit }}"
      become_user: "{{ __lifeboat_target.user or omit }}"
      loop: "{{ range(__lifeboat_targets | length) | list }}"
      loop_control:
        loop_var: __lifeboat_index
        label: "{{ __lifeboat_target.label }}"
      vars:
        __lifeboat_target: "{{ __lifeboat_targets[__lifeboat_index] }}"
      register: __lifeboat_found

    - name: Show each sandbox
      ansible.builtin.debug:
        msg: "{{ __lifeboat_found.results | default([]) | lifeboat.recovery._summary }}"
