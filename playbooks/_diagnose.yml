---
# Private: the first plays of every playbook that ends in a report.
# Ansible ends a playbook when a whole batch has failed or is unreachable. So until the last play nothing does: failures
# are rescued, and counted by `_rollout`, whose state is a variable of localhost, where a play's `hosts` can see it.
# ansible-lint takes merged keys to come before the name.
- name: Diagnose every host # noqa: key-order[play]
  # The condition always holds. It has Ansible load our filters and its own once, here, and not in each host's worker.
  hosts: "{{ __lifeboat_pattern if {} | lifeboat.recovery._excluded | flatten is defined }}"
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
    - name: Choose by label, or by a lost host's backups
      ansible.builtin.import_role:
        name: lifeboat.recovery.choose
      vars:
        # By a lookup, since Jinja evaluates every variable that a template names, also in a branch that it does not take.
        __lifeboat_to_choose: >-
          {{ query('ansible.builtin.vars', '__lifeboat_wanted')[0]
             if query('ansible.builtin.varnames', '^lifeboat_(container_labels|compose_project|source_host)$') else [] }}
      ignore_errors: true # noqa: ignore-errors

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
