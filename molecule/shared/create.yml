---
- name: Make the scenario's world
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Bring it up
      ansible.builtin.command:
        argv: ["{{ ansible_playbook_python }}", -m, support.keeper, up]
      environment:
        PYTHONPATH: "{{ playbook_dir }}/../../tests"
      changed_when: true
