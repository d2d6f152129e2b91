---
# This tells a host that has fallen asleep since the diagnosis from one that is lost during the work.
- name: Check that the host is still reachable
  # A module would have to be packed, sent and compiled first.
  ansible.builtin.raw: echo {{ __lifeboat_state.id }}
  become: false
  check_mode: false
  changed_when: false
  # A halt takes hosts out of a stage that has begun.
  when: inventory_hostname in __lifeboat_state.stages[__lifeboat_stage]
  register: __lifeboat_awake
  ignore_errors: true

- name: Reset the results of the last turn
  ansible.builtin.set_fact:
    __lifeboat_diagnosis: "{{ __lifeboat_seen }}"
    __lifeboat_found: {}
    __lifeboat_calls: {}
    __lifeboat_recreated: []
    __lifeboat_failure: {}

- name: Make the change, then diagnose again
  when: __lifeboat_awake is reachable and inventory_hostname in __lifeboat_state.stages[__lifeboat_stage]
  block:
    - name: Make the change
      ansible.builtin.include_tasks: "{{ 'reach_state' if __lifeboat_goal in ['start', 'stop'] else __lifeboat_goal }}.yml"
  rescue:
    - name: Keep the failure for the report
      ansible.builtin.set_fact:
        __lifeboat_failure: "{{ ansible_failed_result }}"
  always:
    - name: Diagnose again
      ansible.builtin.import_tasks: diagnose.yml
      when: not ansible_check_mode

- name: End the turn
  ansible.builtin.set_fact:
    __lifeboat_seen: "{{ __lifeboat_diagnosis }}"
    __lifeboat_turn:
      run: "{{ '' if __lifeboat_awake is skipped else __lifeboat_state.id }}"
      batch: "{{ __lifeboat_state.batch }}"
      # The result of an empty loop has a deprecated key, and copying it warns from ansible-core 2.22 on.
      before: "{{ {} if __lifeboat_found is skipped else __lifeboat_found }}"
      calls: "{{ {} if __lifeboat_calls is skipped else __lifeboat_calls }}"
      recreated: "{{ __lifeboat_recreated }}"
      failure: "{{ __lifeboat_failure }}"
      after: "{{ __lifeboat_seen }}"

- name: Decide whether the rollout continues
  ansible.builtin.import_tasks: update_rollout.yml
  vars:
    __lifeboat_step: {step: advance, stage: "{{ __lifeboat_stage }}"}

- name: End this stage
  ansible.builtin.meta: end_play
  when: __lifeboat_updated.state.stages[__lifeboat_stage] | default([]) | length == 0
