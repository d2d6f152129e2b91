---
# A variable could evaluate to another list once a sandbox has been stopped.
- name: Freeze the list of sandboxes for this turn
  ansible.builtin.set_fact:
    __lifeboat_targets: "{{ __lifeboat_wanted }}"
  no_log: true

- name: Restore each sandbox
  lifeboat.recovery.sandbox_restore: # noqa: args[module]
    container_id: "{{ __lifeboat_options.container_id | default(__lifeboat_call.found) or omit }}"
    force: "{{ lifeboat_force | default(false, true) }}"
  module_defaults:
    lifeboat.recovery.sandbox_restore: "{{ __lifeboat_options | combine(__lifeboat_call.address) }}"
  become: "{{ true if __lifeboat_call.subject.user else omit }}"
  become_user: "{{ __lifeboat_call.subject.user or omit }}"
  loop: "{{ __lifeboat_diagnosis.results | lifeboat.recovery._each_sandbox }}"
  loop_control:
    loop_var: __lifeboat_call
    label: "{{ __lifeboat_call.label }}"
  vars:
    __lifeboat_options: "{{ __lifeboat_targets[__lifeboat_call.subject.position].restore }}"
  register: __lifeboat_calls
