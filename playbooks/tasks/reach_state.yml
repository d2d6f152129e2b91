---
- name: Choose the sandboxes
  ansible.builtin.import_tasks: fix_targets.yml

- name: Find the sandboxes that were not named
  lifeboat.recovery.sandbox_info:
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
  when: __lifeboat_target.sandbox_info.name is undefined
  register: __lifeboat_found
  # One user's trouble is reported below, after the others' sandboxes have had their turn.
  failed_when: false

- name: Reach the state, then report
  block:
    - name: Bring each sandbox to the state
      lifeboat.recovery.sandbox: # noqa: args[module]
        state: "{{ __lifeboat_state }}"
        allow_recreate: >-
          {{ (lifeboat_allow_recreate | default(none) is none or lifeboat_allow_recreate | bool)
             and __lifeboat_target.sandbox.allow_recreate | default(true) }}
        allow_rebuild: >-
          {{ __lifeboat_target.sandbox.allow_rebuild | default(lifeboat_allow_rebuild | default(false, true)) }}
      module_defaults:
        lifeboat.recovery.sandbox: "{{ __lifeboat_target.sandbox | combine(__lifeboat_call.address) }}"
      become: "{{ true if __lifeboat_target.user else omit }}"
      become_user: "{{ __lifeboat_target.user or omit }}"
      loop: "{{ __lifeboat_found.results | default([]) | lifeboat.recovery._each_sandbox(__lifeboat_targets) }}"
      loop_control:
        loop_var: __lifeboat_call
        label: "{{ __lifeboat_call.label }}"
      vars:
        __lifeboat_target: "{{ __lifeboat_targets[__lifeboat_call.target] }}"
      register: __lifeboat_calls
  always:
    - name: Show the outcomes
      ansible.builtin.debug:
        msg: "{{ __lifeboat_calls.results | default([]) | lifeboat.recovery._summary(__lifeboat_state) }}"

- name: Check that no sandbox was hidden
  ansible.builtin.assert:
    that: __lifeboat_trouble | length == 0
    fail_msg: "{{ __lifeboat_trouble | map(attribute='msg') | join('; ') }}"
    quiet: true
  vars:
    __lifeboat_looks: "{{ __lifeboat_found.results | default([]) | rejectattr('skipped', 'defined') }}"
    __lifeboat_trouble: >-
      {{ __lifeboat_looks | rejectattr('host', 'defined') | list
         + __lifeboat_looks | selectattr('host', 'defined') | map(attribute='host.problems') | flatten(1) }}
