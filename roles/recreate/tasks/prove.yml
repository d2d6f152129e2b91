---
# `become` is on each task, because a block cannot omit it and so leave the play's own choice in force.
- name: Build and prove the replacement
  module_defaults:
    lifeboat.recovery.sandbox_recreate: "{{ __lifeboat_recreate }}"
    lifeboat.recovery.sandbox_backup: "{{ __lifeboat_target.sandbox_backup | combine(__lifeboat_address) }}"
    lifeboat.recovery.sandbox_restore: "{{ __lifeboat_target.sandbox_restore | combine(__lifeboat_address) }}"
  block:
    - name: Check and stop the original
      lifeboat.recovery.sandbox_recreate:
        name: "{{ lifeboat_sandbox.name }}"
        container_id: "{{ lifeboat_sandbox.container_id }}"
        transaction_id: "{{ __lifeboat_id }}"
        needs_approval: "{{ lifeboat_before_commit is truthy }}"
        state: prepared
      become: "{{ true if __lifeboat_target.user else omit }}"
      become_user: "{{ __lifeboat_target.user or omit }}"
      register: __lifeboat_prepared
      failed_when: __lifeboat_prepared is failed and __lifeboat_prepared.error.code | default('') != 'gpu-busy'

    # Otherwise an earlier transaction has replaced the pinned container, and nothing is left to do.
    - name: Continue our own transaction
      when: __lifeboat_deferral is falsy and __lifeboat_prepared.transaction.id == __lifeboat_id
      block:
        - name: Save its state
          lifeboat.recovery.sandbox_backup:
            name: "{{ lifeboat_sandbox.name }}"
            container_id: "{{ lifeboat_sandbox.container_id }}"
            transaction_id: "{{ __lifeboat_id }}"
          become: "{{ true if __lifeboat_target.user else omit }}"
          become_user: "{{ __lifeboat_target.user or omit }}"
          register: __lifeboat_saved

        - name: Create the replacement
          lifeboat.recovery.sandbox_recreate:
            name: "{{ lifeboat_sandbox.name }}"
            container_id: "{{ lifeboat_sandbox.container_id }}"
            transaction_id: "{{ __lifeboat_id }}"
            state: staged
          become: "{{ true if __lifeboat_target.user else omit }}"
          become_user: "{{ __lifeboat_target.user or omit }}"
          register: __lifeboat_staged

        - name: Restore the state into exactly that container
          lifeboat.recovery.sandbox_restore:
            name: "{{ lifeboat_sandbox.name }}"
            container_id: "{{ __lifeboat_staged.transaction.new_id }}"
            backup_id: "{{ __lifeboat_staged.transaction.backup_id }}"
            transaction_id: "{{ __lifeboat_id }}"
          become: "{{ true if __lifeboat_target.user else omit }}"
          become_user: "{{ __lifeboat_target.user or omit }}"
          register: __lifeboat_restored

        - name: Start and prove the replacement
          lifeboat.recovery.sandbox_recreate:
            name: "{{ lifeboat_sandbox.name }}"
            container_id: "{{ lifeboat_sandbox.container_id }}"
            transaction_id: "{{ __lifeboat_id }}"
            state: proven
          become: "{{ true if __lifeboat_target.user else omit }}"
          become_user: "{{ __lifeboat_target.user or omit }}"
          register: __lifeboat_proven
