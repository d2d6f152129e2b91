---
- name: Set up a new workstation
  hosts: all
  gather_facts: false
  tasks:
    - name: Run the one line that the docs give
      ansible.builtin.command:
        argv: "{{ as_the_owner + ['sh', '-c', one_liner] }}"
        chdir: /
      register: pulled
      changed_when: "'changed=0' not in pulled.stdout.split('PLAY RECAP') | last"
