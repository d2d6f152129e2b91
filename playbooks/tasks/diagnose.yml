---
- name: Diagnose the sandboxes
  lifeboat.recovery._triage:
    goal: "{{ __lifeboat_goal }}"
    consistency: "{{ __lifeboat_wanted[__lifeboat_subject.position].backup.consistency | default(omit) }}"
    create: "{{ __lifeboat_goal == 'restore' and __lifeboat_wanted[__lifeboat_subject.position].restore.create | default(false) }}"
    force: "{{ lifeboat_force | default(false, true) }}"
  module_defaults:
    lifeboat.recovery._triage: "{{ __lifeboat_wanted[__lifeboat_subject.position].sandbox_info }}"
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
