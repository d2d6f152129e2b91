---
- name: Check the variables
  ansible.builtin.assert:
    that: __lifeboat_wanted is sequence
    quiet: true

# A variable could give another list once a sandbox has been stopped.
- name: Fix the sandboxes for this run
  ansible.builtin.set_fact:
    __lifeboat_targets: "{{ __lifeboat_wanted }}"
  no_log: true
