---
# Private: the last plays of every playbook that ends in a report. _diagnose.yml says why nothing fails before them.
# ansible-lint takes merged keys to come before the name.
- name: Write metrics # noqa: key-order[play]
  hosts: "{{ __lifeboat_state.measured | default([]) }}"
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
      vars:
        __lifeboat_shown_as: unless_after_table
      when: __lifeboat_state.failing is undefined or inventory_hostname in __lifeboat_state.failing
