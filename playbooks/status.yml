---
- name: Diagnose sandboxes
  hosts: "{{ lifeboat_hosts | default('all') }}"
  gather_facts: false
  tasks:
    - name: Look at the sandboxes
      lifeboat.recovery.sandbox_info:
        allow_recreate: >-
          {{ lifeboat_allow_recreate | default(true) | bool
             and __lifeboat_target.sandbox_info.allow_recreate | default(true) }}
        allow_rebuild: >-
          {{ __lifeboat_target.sandbox_info.allow_rebuild | default(lifeboat_allow_rebuild | default(false)) }}
      module_defaults:
        lifeboat.recovery.sandbox_info: "{{ __lifeboat_target.sandbox_info }}"
      become: "{{ true if __lifeboat_target.user else omit }}"
      become_user: "{{ __lifeboat_target.user or omit }}"
      loop: >-
        {{ lifeboat_sandboxes | default(none) | lifeboat.recovery._targets(
             lifeboat_names | default(none), lifeboat_users | default(none), lifeboat_options | default(none)) }}
      loop_control:
        loop_var: __lifeboat_target
        label: "{{ __lifeboat_target.label }}"
      register: __lifeboat_found

    - name: Show each sandbox
      ansible.builtin.debug:
        msg: "{{ __lifeboat_found.results | default([]) | lifeboat.recovery._summary }}"
