---
# Private: the plays of every playbook that ends in a report.
# Ansible ends a playbook when a whole batch has failed or is unreachable. So until the last play nothing does: failures
# are rescued, and counted by `_rollout`, whose state is a variable of localhost, where a play's `hosts` can see it.
# ansible-lint takes merged keys to come before the name.
- name: Diagnose every host # noqa: key-order[play]
  hosts: "{{ __lifeboat_pattern }}"
  # Whichever tag is chosen needs this play, and skipping one must not skip it.
  tags: &every_tag
    - lifeboat_diagnose
    - "{{ 'lifeboat_diagnose' if 'lifeboat_change' in ansible_skip_tags else 'lifeboat_change' }}"
    - "{{ 'lifeboat_diagnose' if 'lifeboat_report' in ansible_skip_tags else 'lifeboat_report' }}"
  <<: &keep_going
    gather_facts: false
    strategy: linear
    ignore_unreachable: true
    any_errors_fatal: false
    vars_files: [vars/hosts.yml, vars/targets.yml, vars/fleet.yml]
    roles: [lifeboat.recovery.ssh_alive]
  tasks:
    - name: Diagnose the sandboxes
      ansible.builtin.import_tasks: tasks/diagnose.yml

# A `when` on the import is tested for the first host alone in a task that runs once. So those that it excludes stay out.
- name: Order the hosts that need a change # noqa: key-order[play]
  hosts: "{{ __lifeboat_audience }}"
  tags: *every_tag
  <<: *keep_going
  tasks:
    - name: Begin the rollout
      ansible.builtin.import_tasks: tasks/update_rollout.yml
      vars:
        __lifeboat_step: {step: begin, goal: "{{ __lifeboat_goal }}", audience: "{{ __lifeboat_audience }}"}

- name: Change a canary # noqa: key-order[play]
  hosts: "{{ __lifeboat_state.stages.canary | default([]) }}"
  serial: 1
  tags: lifeboat_change
  <<: *keep_going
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

- name: Write metrics # noqa: key-order[play]
  hosts: "{{ __lifeboat_state.measured | default([]) }}"
  tags: *every_tag
  <<: *keep_going
  tasks:
    - name: Write the metrics
      ansible.builtin.import_tasks: tasks/metrics.yml
      tags: lifeboat_report

- name: Report # noqa: key-order[play]
  hosts: "{{ __lifeboat_state.audience | default([]) }}"
  tags: *every_tag
  <<: *keep_going
  tasks:
    - name: Summarize the run
      ansible.builtin.import_tasks: tasks/summarize.yml

- name: Fail the hosts that need an operator # noqa: key-order[play]
  hosts: "{{ __lifeboat_state.judged | default(__lifeboat_if_none_matched) }}"
  tags: *every_tag
  <<: *keep_going
  tasks:
    - name: Fail
      ansible.builtin.fail:
        msg: >-
          {{ 'See the report: ' ~ __lifeboat_state.failing[inventory_hostname] if __lifeboat_state.failing is defined
             else 'No host matched. Check the inventory, lifeboat_hosts and --limit. For this machine, add -i localhost, -c local' }}
      when: __lifeboat_state.failing is undefined or inventory_hostname in __lifeboat_state.failing
