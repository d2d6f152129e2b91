---
- name: Verify
  # Only for its variables: the tasks run here.
  hosts: healthy
  gather_facts: false
  vars:
    ansible_connection: local
    report: "{{ lookup('ansible.builtin.file', lifeboat_report_dir ~ '/report.json') | from_json }}"
    by_name: "{{ dict(report.hosts | map(attribute='name') | zip(report.hosts)) }}"
  tasks:
    - name: Read the memory of every container that runs
      ansible.builtin.shell: >-
        for name in $(docker ps --filter name={{ prefix | quote }} --format {{ '{{.Names}}' }}); do
        echo "${name##*-} $(docker exec "$name" cat {{ memory_file | quote }})"; done
      changed_when: false
      register: memories

    - name: Check the report, and that all but the sleeping host's container run and remember
      ansible.builtin.assert:
        that:
          - >-
            dict(by_name | zip(report.hosts | map(attribute='outcome'))) ==
            dict(asleep='offline', station='repaired', broken='repaired', failing='rolled_back', healthy='healthy')
          - by_name.broken.batch < by_name.failing.batch < by_name.station.batch
          - by_name.station.platform == 'station'
          - report.runs[0].halted is none
          - memories.stdout_lines | sort == ['b', 'c', 'd', 'e'] | product([memory]) | map('join', ' ') | list
