---
# A variable could evaluate to another list once a sandbox has been stopped.
- name: Freeze the list of sandboxes for this turn
  ansible.builtin.set_fact:
    __lifeboat_targets: "{{ __lifeboat_wanted }}"
  no_log: true

- name: Bring each sandbox to the state
  lifeboat.recovery.sandbox: # noqa: args[module]
    state: "{{ 'started' if __lifeboat_goal == 'start' else 'stopped' }}"
  module_defaults:
    lifeboat.recovery.sandbox: "{{ __lifeboat_options | combine(__lifeboat_call.address, __lifeboat_limits_after_halt) }}"
  become: "{{ true if __lifeboat_call.subject.user else omit }}"
  become_user: "{{ __lifeboat_call.subject.user or omit }}"
  # Labels choose in the order of dependencies, and a stop goes the other way.
  loop: >-
    {{ (__lifeboat_diagnosis.results | lifeboat.recovery._each_sandbox)
       [::-1 if __lifeboat_goal == 'stop' and __lifeboat_chosen is not skipped else 1] }}
  loop_control:
    loop_var: __lifeboat_call
    label: "{{ __lifeboat_call.label }}"
  vars:
    __lifeboat_options: "{{ __lifeboat_targets[__lifeboat_call.subject.position].sandbox }}"
  register: __lifeboat_calls
