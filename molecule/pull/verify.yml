---
- name: Verify
  hosts: all
  gather_facts: false
  vars:
    git: [git, -C, "{{ repository }}", -c, user.name=test, -c, user.email=test@localhost]
    heal: [systemctl, --user, start, lifeboat-heal]
    report: "{{ (lookup('ansible.builtin.file', reports ~ '/report.json') | from_json).hosts | first }}"
  tasks:
    - name: Change a unit in the repository
      ansible.builtin.replace:
        path: "{{ repository }}/plugins/module_utils/_lifeboat/watch/install/unit_files.py"
        regexp: Description=Heal sandboxes at intervals
        replace: Description=From the new commit

    - name: Commit that, kill the container, run what the timer runs, and ask for the timer
      ansible.builtin.command:
        argv: "{{ as_the_owner + item }}"
      loop:
        - "{{ git + ['commit', '--all', '--message=A change'] }}"
        - "{{ docker + ['kill', container] }}"
        - "{{ heal }}"
        - [systemctl, --user, show, "--property=Description,ActiveState", lifeboat-heal.timer]
      register: first
      changed_when: true

    - name: Check that the new commit has healed, and has renewed the units
      ansible.builtin.assert:
        that:
          - report.outcome == 'repaired'
          - report.notes == []
          - first.results[-1].stdout_lines | sort == ['ActiveState=active', 'Description=From the new commit']
        fail_msg: "{{ lookup('ansible.builtin.file', log) }}"

    - name: Commit a playbook that does not parse, kill the container, run what the timer runs, and ask the agent
      ansible.builtin.command:
        argv: "{{ as_the_owner + item }}"
      loop:
        - "{{ git + ['rev-parse', '--short=12', 'HEAD'] }}"
        - [sh, -c, 'echo "]" >> "$0"', "{{ repository }}/playbooks/recover.yml"]
        - "{{ git + ['commit', '--all', '--message=A mistake'] }}"
        - "{{ docker + ['kill', container] }}"
        - "{{ heal }}"
        - "{{ docker + ['exec', container, 'wget', '-q', '-O-', 'http://127.0.0.1:18789/memory/a.md'] }}"
      register: second
      changed_when: true

    - name: Check that the last good copy has healed, and says so
      ansible.builtin.assert:
        that:
          - report.outcome == 'repaired'
          - report.notes[0] is search('^commit [0-9a-f]+ is broken')
          - report.notes[1].endswith('commit ' ~ second.results[0].stdout)
          - second.results[-1].stdout == memory
        fail_msg: "{{ lookup('ansible.builtin.file', log) }}"
