---
- name: Move to an image that spoils the data and fails
  hosts: all
  gather_facts: false
  module_defaults:
    lifeboat.recovery.sandbox_recreate: "{{ lifeboat_sandboxes[0] }}"
  tasks:
    - name: Recreate the container, which must be rolled back
      lifeboat.recovery.sandbox_recreate: # noqa: args[module]
        container_id: "{{ old_id }}"
        image: "{{ bad_image }}"
      register: attempt
      failed_when: attempt.error is undefined or attempt.transaction.state != 'rolled_back'
