---
- name: Start sandboxes
  hosts: "{{ lifeboat_hosts | default('all') }}"
  gather_facts: false
  vars_files:
    - vars/targets.yml
  tasks:
    - name: Start each sandbox
      ansible.builtin.import_tasks: tasks/reach_state.yml
      vars:
        __lifeboat_state: started
