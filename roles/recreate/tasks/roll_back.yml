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
    msg: >-
      {{ lifeboat_sandbox.name }}: {{ __lifeboat_first.msg | default('a task failed') }}.
      {{ __lifeboat_first.error.hint | default('') }}
      {% if __lifeboat_undo.transaction.state | default('') == 'rolled_back' -%}
      The original container is back.
      {%- elif __lifeboat_undo.error is defined and __lifeboat_undo.error != __lifeboat_first.error | default({}) -%}
      It was not rolled back: {{ __lifeboat_undo.msg }}.
      {%- endif %}
      {{ __lifeboat_undo.error.commands | default([]) | join(' && ') }}
