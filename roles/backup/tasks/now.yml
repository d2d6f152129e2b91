---
- name: Choose by label
  ansible.builtin.include_role:
    name: lifeboat.recovery.choose
  vars:
    __lifeboat_to_choose: "{{ __lifeboat_to_save }}"
  when: lifeboat_container_labels is not none or lifeboat_compose_project is not none

- name: Find the sandboxes
  lifeboat.recovery._triage:
    goal: backup
  module_defaults:
    lifeboat.recovery._triage: "{{ __lifeboat_to_save[__lifeboat_subject.position].sandbox_info }}"
  become: "{{ true if __lifeboat_subject.user else omit }}"
  become_user: "{{ __lifeboat_subject.user or omit }}"
  loop: "{{ __lifeboat_to_save | map(attribute='subject') | list }}"
  loop_control:
    loop_var: __lifeboat_subject
    label: "{{ __lifeboat_subject.label }}"
  register: __lifeboat_diagnosis
  # One that is not there must not cost the others their backup.
  ignore_errors: true

- name: Save them
  ansible.builtin.import_tasks: save.yml

- name: Fail if some could not be diagnosed
  ansible.builtin.fail:
    msg: "{{ __lifeboat_faults | map(attribute='msg') | join('; ') }}"
  when: __lifeboat_faults | length > 0
  vars:
    __lifeboat_diagnoses: "{{ __lifeboat_diagnosis.results | default([]) }}"
    __lifeboat_faults: >-
      {{ __lifeboat_diagnoses | select('failed') | list
         + __lifeboat_diagnoses | selectattr('host', 'defined') | map(attribute='host.problems') | flatten(1) }}
