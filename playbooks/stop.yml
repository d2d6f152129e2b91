---
- name: Stop sandboxes
  hosts: "{{ lifeboat_hosts | default('all') }}"
  gather_facts: false
  vars_files:
    - vars/targets.yml
  tasks:
    - name: Check that the sandboxes were chosen
      ansible.builtin.assert:
        that: >-
          lifeboat_sandboxes | default(none) is not none or lifeboat_names | default(none) is not none
          or lifeboat_all | default(false, true) | bool
        fail_msg: Name the sandboxes in lifeboat_names or lifeboat_sandboxes, or set lifeboat_all to true.
        quiet: true

    - name: Stop each sandbox
      ansible.builtin.import_tasks: tasks/reach_state.yml
      vars:
        __lifeboat_state: stopped
