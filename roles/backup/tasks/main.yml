---
- name: Install or remove each owner's timer
  lifeboat.recovery._watch:
    step: backup
    state: "{{ 'absent' if lifeboat_backup_schedule == 'never' else 'present' }}"
    variables: "{{ __lifeboat_owner.variables | to_json | b64encode }}"
    program: "{{ role_path | lifeboat.recovery._watch_program }}"
  become: "{{ true if __lifeboat_owner.user else omit }}"
  become_user: "{{ __lifeboat_owner.user or omit }}"
  loop: "{{ range(__lifeboat_timer_owners | length if lifeboat_backup_schedule else 0) | list }}"
  loop_control:
    loop_var: __lifeboat_index
    label: "{{ __lifeboat_owner.user or 'the connecting user' }}"
  vars:
    # The timer chooses by label at each of its runs.
    __lifeboat_is_for_timer: true
    __lifeboat_owner: "{{ __lifeboat_timer_owners[__lifeboat_index] }}"

- name: Back up now
  ansible.builtin.include_tasks: now.yml
  when: not lifeboat_backup_schedule
