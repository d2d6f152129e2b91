---
# Private: the plays of every playbook that rolls out a change. _diagnose.yml says why nothing fails in them.
- name: Diagnose
  ansible.builtin.import_playbook: _diagnose.yml

# ansible-lint takes merged keys to come before the name.
- name: Change a canary # noqa: key-order[play]
  hosts: "{{ __lifeboat_state.stages.canary | default([]) }}"
  serial: 1
  tags: lifeboat_change
  <<: &keep_going
    gather_facts: false
    strategy: linear
    ignore_unreachable: true
    any_errors_fatal: false
    vars_files: [vars/hosts.yml, vars/targets.yml, vars/fleet.yml]
    roles: [lifeboat.recovery.ssh_alive]
  tasks:
    - name: Take a turn
      ansible.builtin.import_tasks: tasks/turn.yml
      vars:
        __lifeboat_stage: canary

- name: Change a batch # noqa: key-order[play]
  hosts: "{{ __lifeboat_state.stages.batch | default([]) }}"
  serial: "{{ __lifeboat_state.rules.batches | default([1]) }}"
  tags: lifeboat_change
  <<: *keep_going
  tasks:
    - name: Take a turn
      ansible.builtin.import_tasks: tasks/turn.yml
      vars:
        __lifeboat_stage: batch

- name: Change a Station # noqa: key-order[play]
  hosts: "{{ __lifeboat_state.stages.station | default([]) }}"
  serial: "{{ __lifeboat_state.rules.station_batch | default(1) }}"
  tags: lifeboat_change
  <<: *keep_going
  tasks:
    - name: Take a turn
      ansible.builtin.import_tasks: tasks/turn.yml
      vars:
        __lifeboat_stage: station

- name: Finish
  ansible.builtin.import_playbook: _finish.yml
