---
- name: Check that both hosts have restic
  ansible.builtin.assert:
    that: (__lifeboat_here.values() | list + __lifeboat_there.values() | list) | rejectattr('backup.restic', 'defined') | list == []
    fail_msg: A move goes through restic. Give both hosts the same `restic` in lifeboat_options.
    quiet: true

- name: Send most of the state while the sandboxes run
  ansible.builtin.import_tasks: move_save.yml
  vars:
    __lifeboat_names: "{{ __lifeboat_here | list }}"

- name: Check that the other host has all that they need
  lifeboat.recovery._move:
    step: check
    backup_ids: "{{ __lifeboat_saved_ids }}"
    paths_by_name: "{{ dict(__lifeboat_there | zip(__lifeboat_there.values() | map(attribute='restore.paths', default=[]))) }}"
    may_overwrite: "{{ lifeboat_allow_other_identity | default(false, true) }}"
    pull: "{{ lifeboat_pull | default(false, true) }}"
  module_defaults:
    lifeboat.recovery._move: "{{ __lifeboat_first.sandbox_backup }}"
  delegate_to: "{{ lifeboat_target_host }}"
  become: "{{ true if __lifeboat_first.user else omit }}"
  become_user: "{{ __lifeboat_first.user or omit }}"
  vars:
    __lifeboat_first: "{{ __lifeboat_there.values() | first }}"
  when: not ansible_check_mode
  register: __lifeboat_checked
