---
- name: Check that there is a container to pin
  ansible.builtin.assert:
    that: lifeboat_sandbox.container_id is not none
    fail_msg: "{{ lifeboat_sandbox.error.msg | default('') }}. {{ lifeboat_sandbox.error.hint | default('') }}"
    quiet: true

- name: Check that your tasks can run before the commit
  ansible.builtin.assert:
    that: not (__lifeboat_in_one_call and lifeboat_before_commit)
    fail_msg: Without a revive, a recreate is one call on this OpenShell, so lifeboat_before_commit cannot be used.
    quiet: true

- name: Plan the whole transaction
  lifeboat.recovery.sandbox_recreate: # noqa: args[module]
  module_defaults:
    lifeboat.recovery.sandbox_recreate: "{{ __lifeboat_recreate }}"
  become: "{{ true if __lifeboat_target.user else omit }}"
  become_user: "{{ __lifeboat_target.user or omit }}"
  check_mode: true
  when: __lifeboat_checking
  register: __lifeboat_planned
  failed_when: __lifeboat_planned is failed and __lifeboat_planned.error.code | default('') != 'gpu-busy'

- name: Run the transaction
  when: not __lifeboat_checking
  block:
    - name: Run your tasks before the stop
      ansible.builtin.include_tasks:
        file: "{{ lifeboat_before_stop }}"
        # A check that could not be made must not count as passed.
        apply: {ignore_unreachable: false}
      when: lifeboat_before_stop is truthy

    - name: Recreate it in one call
      lifeboat.recovery.sandbox_recreate: # noqa: args[module]
      module_defaults:
        lifeboat.recovery.sandbox_recreate: "{{ __lifeboat_recreate }}"
      become: "{{ true if __lifeboat_target.user else omit }}"
      become_user: "{{ __lifeboat_target.user or omit }}"
      when: __lifeboat_in_one_call
      register: __lifeboat_single_call
      failed_when: __lifeboat_single_call is failed and __lifeboat_single_call.error.code | default('') != 'gpu-busy'

    - name: Take the steps, or roll back
      when: not __lifeboat_in_one_call
      block:
        - name: Build and prove the replacement
          ansible.builtin.import_tasks: prove.yml

        - name: Check that no step was lost with the connection
          ansible.builtin.fail:
            msg: the connection was lost
          when: __lifeboat_has_lost_a_step | bool

        - name: Run your tasks before the commit
          ansible.builtin.include_tasks:
            file: "{{ lifeboat_before_commit }}"
            apply: {ignore_unreachable: false}
          vars:
            lifeboat_transaction: "{{ __lifeboat_proven.transaction }}"
          when:
            - lifeboat_before_commit is truthy
            - __lifeboat_deferral is falsy and __lifeboat_prepared.transaction.id == __lifeboat_id

        - name: Commit
          ansible.builtin.import_tasks: commit.yml
          when: __lifeboat_deferral is falsy
      rescue:
        - name: Roll back
          ansible.builtin.import_tasks: roll_back.yml

- name: Show why it is deferred
  ansible.builtin.debug:
    msg: "{{ __lifeboat_deferral }}"
  when: __lifeboat_deferral is truthy

- name: Check that the last step's result arrived, before the next sandbox is stopped
  ansible.builtin.fail:
    msg: the connection was lost
  when: __lifeboat_has_lost_a_step | bool
