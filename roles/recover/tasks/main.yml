---
- name: Check the variables
  ansible.builtin.assert:
    that: __lifeboat_recover_targets is sequence
    quiet: true

- name: Choose by label
  ansible.builtin.include_role:
    name: lifeboat.recovery.choose
  vars:
    __lifeboat_to_choose: "{{ __lifeboat_recover_targets }}"
  # A playbook has done so already.
  when: __lifeboat_goal is undefined and (lifeboat_container_labels is not none or lifeboat_compose_project is not none)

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
      loop: "{{ __lifeboat_targets | map(attribute='subject') | rejectattr('name', 'in', __lifeboat_absent | default([])) | list }}"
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
      vars:
        __lifeboat_shown_as: table_outside_rollouts
