---
- name: Remember the first error
  ansible.builtin.set_fact:
    __lifeboat_first: "{{ ansible_failed_result }}"

- name: Put the original back
  lifeboat.recovery.sandbox_recreate:
    name: "{{ lifeboat_sandbox.name }}"
    container_id: "{{ lifeboat_sandbox.container_id }}"
    transaction_id: "{{ __lifeboat_id }}"
    state: rolled_back
  module_defaults:
    lifeboat.recovery.sandbox_recreate: "{{ __lifeboat_recreate }}"
  become: "{{ true if __lifeboat_target.user else omit }}"
  become_user: "{{ __lifeboat_target.user or omit }}"
  register: __lifeboat_undo
  failed_when: false

- name: Fail with the first error
  ansible.builtin.fail:
    msg: "{{ __lifeboat_parts | select | join(' ') }}"
  vars:
    __lifeboat_is_back: "{{ __lifeboat_undo.transaction.state | default('') == 'rolled_back' }}"
    __lifeboat_is_stuck: "{{ __lifeboat_undo.error.code | default('') == 'rollback-failed' }}"
    __lifeboat_parts:
      - "{{ lifeboat_sandbox.name }}: {{ __lifeboat_first.msg | default('a task failed') }}."
      - "{{ __lifeboat_first.error.hint | default('') }}"
      - "{{ 'The original container is back.' if __lifeboat_is_back else '' }}"
      - "{{ __lifeboat_undo.msg ~ '. To finish by hand:' if __lifeboat_is_stuck else '' }}"
      - "{{ __lifeboat_undo.error.commands | default([]) | join(' && ') }}"
