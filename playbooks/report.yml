---
- name: Merge reports
  # The role connects to nothing, so any host will do, and --limit cannot leave it out.
  hosts: "{{ 'localhost' if __lifeboat_pattern == 'all' and not groups.all else __lifeboat_pattern }}"
  vars_files: [vars/hosts.yml]
  gather_facts: false
  strategy: linear
  ignore_unreachable: true
  tags: lifeboat_report
  tasks:
    - name: Fetch each host's own report
      ansible.builtin.slurp:
        src: "{{ lifeboat_collect_dir | default('~/.local/state/lifeboat/reports', true) }}/report.json"
      become: "{{ true if __lifeboat_owner else omit }}"
      become_user: "{{ __lifeboat_owner or omit }}"
      loop: >-
        {{ none | lifeboat.recovery._targets(
             users=lifeboat_users if query('ansible.builtin.varnames', '^lifeboat_users$') else none)
           | map(attribute='user') | list }}
      loop_control:
        loop_var: __lifeboat_owner
        label: "{{ __lifeboat_owner or 'the connecting user' }}"
      when: lifeboat_collect | default(false, true) | bool
      register: __lifeboat_fetched
      # A fault here is a finding of the report.
      ignore_errors: true

    - name: Report # noqa: run-once[task]
      ansible.builtin.import_role:
        name: lifeboat.recovery.report
      run_once: true
      vars:
        __lifeboat_collected: >-
          {{ dict(ansible_play_hosts | zip(ansible_play_hosts | map('extract', hostvars, '__lifeboat_fetched'))) }}
