---
- name: Reset the results for this sandbox
  ansible.builtin.set_fact:
    # The ID is chosen here, so that the rescue can name a transaction whose first step never answered.
    __lifeboat_id: "t{{ '%011x' | format((2**44) | random) }}"
    __lifeboat_began: "{{ now().timestamp() }}"
    __lifeboat_first: {}
    __lifeboat_planned: {}
    __lifeboat_single_call: {}
    __lifeboat_prepared: {}
    __lifeboat_saved: {}
    __lifeboat_staged: {}
    __lifeboat_restored: {}
    __lifeboat_proven: {}
    __lifeboat_committed: {}
    __lifeboat_forwarded: {}
    __lifeboat_undo: {}

- name: Recreate it, and record its steps
  block:
    - name: Recreate it
      ansible.builtin.import_tasks: sandbox.yml
  always:
    - name: Keep its steps for the report
      ansible.builtin.set_fact:
        __lifeboat_recreated: "{{ __lifeboat_recreated + [__lifeboat_record] }}"
      vars:
        __lifeboat_record:
          subject: "{{ __lifeboat_target.subject }}"
          sandbox: "{{ lifeboat_sandbox }}"
          steps: "{{ __lifeboat_steps }}"
          first: "{{ __lifeboat_first }}"
          seconds: "{{ now().timestamp() - __lifeboat_began | float }}"
