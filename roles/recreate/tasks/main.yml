---
- name: Check that the sandboxes were chosen
  ansible.builtin.assert:
    that: >-
      [lifeboat_sandboxes, lifeboat_names, lifeboat_container_labels, lifeboat_compose_project] | reject('none') | list | length > 0
      or lifeboat_all | bool
    fail_msg: Name the sandboxes in lifeboat_names or lifeboat_sandboxes, or set lifeboat_all to true.
    quiet: true

- name: Check that your task files exist
  ansible.builtin.assert:
    that: __lifeboat_file is abs and __lifeboat_file is file
    fail_msg: "{{ __lifeboat_file }} is not the absolute path of a file on the controller."
    quiet: true
  loop: "{{ [lifeboat_before_stop, lifeboat_before_commit] | select | list }}"
  loop_control:
    loop_var: __lifeboat_file

- name: Check the variables
  ansible.builtin.assert:
    that: __lifeboat_recreate_targets is sequence
    quiet: true

- name: Choose by label
  ansible.builtin.include_role:
    name: lifeboat.recovery.choose
  vars:
    __lifeboat_to_choose: "{{ __lifeboat_recreate_targets }}"
  # A playbook has done so already.
  when: __lifeboat_goal is undefined and (lifeboat_container_labels is not none or lifeboat_compose_project is not none)

# A variable could evaluate to another list once a sandbox has been stopped.
- name: Freeze the list of sandboxes for this run
  ansible.builtin.set_fact:
    __lifeboat_to_recreate: "{{ __lifeboat_recreate_targets }}"
    __lifeboat_recreated: []
  no_log: true

- name: Pull the new images
  lifeboat.recovery._pull:
    image: "{{ __lifeboat_target.sandbox_recreate.image | default('') }}"
  module_defaults:
    lifeboat.recovery._pull: "{{ __lifeboat_target.sandbox_backup }}"
  become: "{{ true if __lifeboat_target.user else omit }}"
  become_user: "{{ __lifeboat_target.user or omit }}"
  loop: >-
    {{ __lifeboat_to_recreate | map(attribute='subject') | rejectattr('name', 'in', __lifeboat_absent | default([])) | list
       if lifeboat_pull | bool else [] }}
  loop_control:
    loop_var: __lifeboat_subject
    label: "{{ __lifeboat_subject.label }}"
  vars:
    __lifeboat_target: "{{ __lifeboat_to_recreate[__lifeboat_subject.position] }}"

- name: Diagnose the sandboxes
  lifeboat.recovery.sandbox_info:
  module_defaults:
    lifeboat.recovery.sandbox_info: "{{ __lifeboat_target.sandbox_info }}"
  become: "{{ true if __lifeboat_target.user else omit }}"
  become_user: "{{ __lifeboat_target.user or omit }}"
  loop: "{{ __lifeboat_to_recreate | map(attribute='subject') | rejectattr('name', 'in', __lifeboat_absent | default([])) | list }}"
  loop_control:
    loop_var: __lifeboat_subject
    label: "{{ __lifeboat_subject.label }}"
  vars:
    __lifeboat_target: "{{ __lifeboat_to_recreate[__lifeboat_subject.position] }}"
  register: __lifeboat_found
  failed_when: __lifeboat_found is failed or __lifeboat_found.host.problems | length > 0

- name: Recreate each sandbox that needs it
  ansible.builtin.include_tasks: record.yml
  vars:
    __lifeboat_target: "{{ __lifeboat_to_recreate[__lifeboat_pair.0.__lifeboat_subject.position] }}"
    lifeboat_sandbox: "{{ __lifeboat_pair.1 }}"
  loop: "{{ __lifeboat_found.results | default([]) | subelements('sandboxes') }}"
  loop_control:
    loop_var: __lifeboat_pair
    label: "{{ __lifeboat_pair.1.name }}"
  when: lifeboat_force | bool or not __lifeboat_pair.1.up_to_date
