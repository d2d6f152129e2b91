---
# Private. Ansible counts a play that matches no host as a success, as under ansible-pull with no inventory.
- name: Check that there is a host
  hosts: localhost
  vars_files: [vars/hosts.yml]
  gather_facts: false
  tasks:
    - name: Match the pattern against the inventory
      ansible.builtin.assert:
        that: query('ansible.builtin.inventory_hostnames', __lifeboat_checked_pattern) | length > 0
          or __lifeboat_checked_pattern == 'localhost'
        fail_msg: No host matches. Give an inventory, such as `-i localhost, -c local` for this machine.
        quiet: true
      vars:
        # An undefined variable in it fails the next play, as it does in every other playbook.
        __lifeboat_checked_pattern: "{{ __lifeboat_pattern | default('all') }}"
