---
- name: Check the variables, and what each owner needs
  lifeboat.recovery._watch:
    step: check
    state: "{{ lifeboat_watch_state }}"
    variables: "{{ __lifeboat_watch_owner.variables | to_json | b64encode }}"
  become: "{{ true if __lifeboat_watch_owner.user else omit }}"
  become_user: "{{ __lifeboat_watch_owner.user or omit }}"
  loop: "{{ __lifeboat_watch_positions }}"
  loop_control:
    loop_var: __lifeboat_index
    label: "{{ __lifeboat_watch_owner.user or 'the connecting user' }}"
  register: __lifeboat_watch_checks

# First, since linger is what gives an owner a manager.
- name: Do what needs root
  ansible.builtin.include_tasks: system.yml
  when: __lifeboat_watch_with_system_side | length > 0

- name: Install or remove each owner's units
  lifeboat.recovery._watch:
    step: user
    state: "{{ lifeboat_watch_state }}"
    variables: "{{ __lifeboat_watch_owner.variables | to_json | b64encode }}"
    program: "{{ role_path | lifeboat.recovery._watch_program }}"
  become: "{{ true if __lifeboat_watch_owner.user else omit }}"
  become_user: "{{ __lifeboat_watch_owner.user or omit }}"
  loop: "{{ __lifeboat_watch_positions }}"
  loop_control:
    loop_var: __lifeboat_index
    label: "{{ __lifeboat_watch_owner.user or 'the connecting user' }}"
