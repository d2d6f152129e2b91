---
- name: Check the variables
  ansible.builtin.assert:
    that: __lifeboat_recover_targets is sequence
    quiet: true

# A variable could evaluate to another list once a sandbox has been stopped.
- name: Freeze the list of sandboxes for this run
  ansible.builtin.set_fact:
    __lifeboat_targets: "{{ __lifeboat_recover_targets }}"
  no_log: true

- name: Recover, then report
  block:
    - name: Recover the sandboxes
      lifeboat.recovery.sandbox_recover:
      module_defaults:
        lifeboat.recovery.sandbox_recover: >-
          {{ __lifeboat_target.sandbox_recover | combine(__lifeboat_limits_after_halt | default({})) }}
      become: "{{ true if __lifeboat_target.user else omit }}"
      become_user: "{{ __lifeboat_target.user or omit }}"
      loop: "{{ __lifeboat_targets | map(attribute='subject') | list }}"
      loop_control:
        loop_var: __lifeboat_subject
        label: "{{ __lifeboat_subject.label }}"
      vars:
        __lifeboat_target: "{{ __lifeboat_targets[__lifeboat_subject.position] }}"
      register: __lifeboat_calls
  always:
    - name: Publish the results
      ansible.builtin.set_fact:
        lifeboat_results: >-
          {{ __lifeboat_calls.results | default([]) | selectattr('sandboxes', 'defined')
             | map(attribute='sandboxes') | flatten(1) }}

    - name: Show the outcomes
      ansible.builtin.debug:
        msg: "{{ __lifeboat_calls.results | default([__lifeboat_calls]) | lifeboat.recovery.lifeboat_summary(inventory_hostname) }}"
      when: __lifeboat_calls is defined
