---
# A host that is lost in the user's own tasks is dropped by Ansible, which ends the playbook if none of the batch is left.
- name: Write a preliminary report
  when: lifeboat_before_stop | default('') is truthy or lifeboat_before_commit | default('') is truthy
  run_once: true # noqa: run-once[task]
  block:
    - name: Build the report so far
      lifeboat.recovery._rollout:
        step: draft
      register: __lifeboat_summary

    - name: Write the report so far
      ansible.builtin.import_role:
        name: lifeboat.recovery.report
        tasks_from: write
      vars:
        __lifeboat_report: "{{ __lifeboat_summary.report }}"
      tags: lifeboat_report

- name: Recreate
  ansible.builtin.import_role:
    name: lifeboat.recovery.recreate
