---
- name: Remove the scenario's world
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Bring it down
      ansible.builtin.command:
        argv: ["{{ ansible_playbook_python }}", -m, support.keeper, down]
      environment:
        PYTHONPATH: "{{ playbook_dir }}/../../tests"
      changed_when: true
