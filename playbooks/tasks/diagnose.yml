---
- name: Diagnose the sandboxes
  lifeboat.recovery._triage:
    goal: "{{ __lifeboat_goal }}"
    # Until the pull, nobody knows whether a tag has moved.
    force: >-
      {{ true if lifeboat_pull | default(false, true) | bool and __lifeboat_stage is undefined else lifeboat_force | default(false, true) }}
    since: "{{ lifeboat_since | default('', true) | string or omit }}"
  module_defaults:
    lifeboat.recovery._triage: "{{ __lifeboat_wanted[__lifeboat_subject.position].triage }}"
  become: "{{ true if __lifeboat_subject.user else omit }}"
  become_user: "{{ __lifeboat_subject.user or omit }}"
  # An empty loop would hide whether a `when` on the import excludes the host.
  loop: "{{ __lifeboat_wanted | map(attribute='subject') | list or [{'label': 'no sandboxes', 'user': none}] }}"
  # Not `is defined`: Ansible ignores an undefined variable in the loop of a task whose condition is false.
  when: "'position' in __lifeboat_subject"
  loop_control:
    loop_var: __lifeboat_subject
    label: "{{ __lifeboat_subject.label }}"
  register: __lifeboat_seen
  ignore_errors: true
