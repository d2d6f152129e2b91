---
- name: Choose the sandboxes
  lifeboat.recovery._choose:
    is_only_host: "{{ ansible_play_hosts_all | length == 1 }}"
    pull: "{{ lifeboat_pull | default(false, true) }}"
  module_defaults:
    lifeboat.recovery._choose: "{{ (__lifeboat_to_choose | last).choose }}"
  become: "{{ true if __lifeboat_subject.user else omit }}"
  become_user: "{{ __lifeboat_subject.user or omit }}"
  # The result of an empty loop has a deprecated key, and reading it through hostvars warns from ansible-core 2.22 on.
  loop: "{{ __lifeboat_to_choose | selectattr('choose', 'defined') | map(attribute='subject') | list or [{'user': none}] }}"
  when: "'position' in __lifeboat_subject"
  loop_control:
    loop_var: __lifeboat_subject
    label: "{{ __lifeboat_subject.user or 'the connecting user' }}"
  vars:
    __lifeboat_is_choosing: true
  register: __lifeboat_chosen
