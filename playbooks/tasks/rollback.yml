---
# A variable could evaluate to another list once a sandbox has been stopped.
- name: Freeze the list of sandboxes for this turn
  ansible.builtin.set_fact:
    __lifeboat_targets: "{{ __lifeboat_wanted }}"
  no_log: true

- name: Undo the upgrade of each sandbox
  lifeboat.recovery.sandbox_recreate: # noqa: args[module]
    container_id: "{{ __lifeboat_call.found }}"
    undo_upgrade: true
    # An entry may give these for its upgrades.
    image: ""
    scope: all
  module_defaults:
    lifeboat.recovery.sandbox_recreate: "{{ __lifeboat_options | combine(__lifeboat_call.address) }}"
  become: "{{ true if __lifeboat_call.subject.user else omit }}"
  become_user: "{{ __lifeboat_call.subject.user or omit }}"
  loop: >-
    {{ __lifeboat_diagnosis.results | lifeboat.recovery._each_sandbox
       | rejectattr('sandbox.name', 'in', __lifeboat_state.not_to_undo[inventory_hostname] | default([])) | list }}
  loop_control:
    loop_var: __lifeboat_call
    label: "{{ __lifeboat_call.label }}"
  vars:
    __lifeboat_options: "{{ __lifeboat_targets[__lifeboat_call.subject.position].sandbox_recreate }}"
  register: __lifeboat_calls
