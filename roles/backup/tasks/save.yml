---
- name: Back up, then publish
  block:
    - name: Back up each sandbox
      lifeboat.recovery.sandbox_backup: # noqa: args[module]
      module_defaults:
        lifeboat.recovery.sandbox_backup: "{{ __lifeboat_options | combine(__lifeboat_call.address) }}"
      become: "{{ true if __lifeboat_call.subject.user else omit }}"
      become_user: "{{ __lifeboat_call.subject.user or omit }}"
      loop: "{{ __lifeboat_diagnosis.results | default([]) | lifeboat.recovery._each_sandbox }}"
      loop_control:
        loop_var: __lifeboat_call
        label: "{{ __lifeboat_call.label }}"
      vars:
        __lifeboat_options: "{{ __lifeboat_to_save[__lifeboat_call.subject.position].backup }}"
      register: __lifeboat_calls
  always:
    - name: Publish the backups
      ansible.builtin.set_fact:
        lifeboat_backups: >-
          {{ __lifeboat_saved | map(attribute='backup')
             | zip(__lifeboat_saved | map(attribute='__lifeboat_call.sandbox')) | map('list') | map('combine') | list }}
      vars:
        __lifeboat_saved: "{{ __lifeboat_calls.results | default([]) | selectattr('backup', 'defined') | selectattr('backup') | list }}"
