---
- name: Commit
  module_defaults:
    lifeboat.recovery.sandbox_recreate: "{{ __lifeboat_recreate }}"
    lifeboat.recovery.sandbox_forward: "{{ __lifeboat_target.sandbox_forward | combine(__lifeboat_address) }}"
  block:
    - name: Remove the original
      lifeboat.recovery.sandbox_recreate:
        name: "{{ lifeboat_sandbox.name }}"
        container_id: "{{ lifeboat_sandbox.container_id }}"
        transaction_id: "{{ __lifeboat_id }}"
        state: committed
      become: "{{ true if __lifeboat_target.user else omit }}"
      become_user: "{{ __lifeboat_target.user or omit }}"
      register: __lifeboat_committed

    - name: Prove the forwards
      lifeboat.recovery.sandbox_forward:
        name: "{{ lifeboat_sandbox.name }}"
        container_id: "{{ __lifeboat_committed.transaction.new_id }}"
        ports: "{{ lifeboat_sandbox.ports }}"
      become: "{{ true if __lifeboat_target.user else omit }}"
      become_user: "{{ __lifeboat_target.user or omit }}"
      when:
        - lifeboat_sandbox.ports | default([], true) | length > 0
        - __lifeboat_committed.transaction.run_state == 'running'
      register: __lifeboat_forwarded
