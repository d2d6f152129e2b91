---
- name: Make a private directory for the file on the host
  ansible.builtin.tempfile:
    state: directory
    prefix: lifeboat-fetch-
    path: /var/tmp
  become: "{{ true if __lifeboat_calls[__lifeboat_index].user else omit }}"
  become_user: "{{ __lifeboat_calls[__lifeboat_index].user or omit }}"
  loop: "{{ range(__lifeboat_calls | length) | list if __lifeboat_action == 'fetch' and not ansible_check_mode else [] }}"
  loop_control:
    loop_var: __lifeboat_index
  changed_when: false
  register: __lifeboat_scratch

- name: List, verify, drill, remove or read them
  lifeboat.recovery._backups:
    action: "{{ __lifeboat_action }}"
    skip: "{{ __lifeboat_wanted | selectattr('user', '==', __lifeboat_subject.user) | map(attribute='subject.name') | select | list }}"
    backup_id: "{{ lifeboat_backup_id | default(lifeboat_label | default(''), true) or omit }}"
    before: "{{ lifeboat_before | default('') | string or omit }}"
    source_host: "{{ lifeboat_source_host | default(omit, true) }}"
    path: "{{ lifeboat_path | default(omit, true) }}"
    directory: "{{ __lifeboat_scratch.results[__lifeboat_index].path | default(omit) }}"
    start: "{{ lifeboat_backup_check_start | default(false, true) }}"
    is_chosen: "{{ __lifeboat_is_narrowed }}"
    is_only_host: "{{ ansible_play_hosts_all | length == 1 }}"
  module_defaults:
    lifeboat.recovery._backups: "{{ __lifeboat_calls[__lifeboat_index].backups }}"
  become: "{{ true if __lifeboat_subject.user else omit }}"
  become_user: "{{ __lifeboat_subject.user or omit }}"
  loop: "{{ __lifeboat_calls | map(attribute='subject') | list }}"
  loop_control:
    loop_var: __lifeboat_subject
    index_var: __lifeboat_index
    label: "{{ __lifeboat_subject.label }}"
  register: __lifeboat_listed
  ignore_errors: true

- name: Fetch the file, and leave no copy on the host
  vars:
    __lifeboat_with_copies: >-
      {{ __lifeboat_listed.results | default([]) | selectattr('backups', 'defined') | subelements('backups')
         | selectattr('1.copy', 'string') | list if __lifeboat_action == 'fetch' else [] }}
  block:
    # The file may hold credentials.
    - name: Make a private directory for the file here
      ansible.builtin.file:
        path: "{{ __lifeboat_fetch_dir }}/{{ inventory_hostname }}"
        state: directory
        mode: "0700"
      delegate_to: localhost
      become: false
      vars:
        ansible_become: false
        ansible_python_interpreter: "{{ ansible_playbook_python }}"
      when: __lifeboat_with_copies | length > 0

    - name: Fetch the file
      ansible.builtin.fetch:
        src: "{{ __lifeboat_copy['copy'] }}"
        dest: "{{ __lifeboat_fetch_dir }}/{{ inventory_hostname }}/{{ __lifeboat_copy['copy'] | basename }}/{{ lifeboat_path | basename }}"
        flat: true
      become: "{{ true if __lifeboat_user else omit }}"
      become_user: "{{ __lifeboat_user or omit }}"
      loop: "{{ __lifeboat_with_copies | map('last') | list }}"
      loop_control:
        loop_var: __lifeboat_copy
        index_var: __lifeboat_index
        label: "{{ __lifeboat_copy.name }}"
      vars:
        __lifeboat_user: "{{ __lifeboat_with_copies[__lifeboat_index].0.__lifeboat_subject.user }}"
      register: __lifeboat_fetched
      ignore_errors: true
  always:
    - name: Remove the host's copy
      ansible.builtin.file:
        path: "{{ __lifeboat_made.path }}"
        state: absent
      become: "{{ true if __lifeboat_calls[__lifeboat_made.__lifeboat_index].user else omit }}"
      become_user: "{{ __lifeboat_calls[__lifeboat_made.__lifeboat_index].user or omit }}"
      loop: "{{ __lifeboat_scratch.results | default([]) | selectattr('path', 'defined') | list }}"
      loop_control:
        loop_var: __lifeboat_made
        label: "{{ __lifeboat_made.path }}"
      changed_when: false

# The result of an empty loop has a deprecated key, and reading it through hostvars warns from ansible-core 2.22 on.
- name: Keep the results for the table
  ansible.builtin.set_fact:
    __lifeboat_listed: "{{ {} if __lifeboat_listed is skipped else __lifeboat_listed }}"
    __lifeboat_fetched: "{{ {} if __lifeboat_fetched is skipped else __lifeboat_fetched }}"
