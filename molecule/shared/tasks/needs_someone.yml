---
# A playbook that ends with status 2 would end molecule too, so it runs as a command.
- name: Run a playbook that must ask for someone
  ansible.builtin.command:
    argv:
      - ansible-playbook
      - --inventory={{ lookup('ansible.builtin.env', 'MOLECULE_EPHEMERAL_DIRECTORY') }}/inventory/world.json
      - lifeboat.recovery.{{ playbook }}
  register: played
  changed_when: true
  failed_when: played.rc != 2

- name: Show what it said
  ansible.builtin.debug:
    var: played.stdout_lines
