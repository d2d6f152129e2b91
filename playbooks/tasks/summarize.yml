---
- name: Build the report
  lifeboat.recovery._rollout:
    step: finish
  run_once: true # noqa: run-once[task]
  register: __lifeboat_summary

- name: Store the hosts that fail
  ansible.builtin.set_fact:
    __lifeboat_rollout:
      failing: "{{ __lifeboat_summary.failing }}"
      judged: "{{ __lifeboat_summary.judged }}"
  run_once: true # noqa: run-once[task]
  delegate_to: "{{ __lifeboat_controller }}"
  delegate_facts: true

- name: Publish the results
  ansible.builtin.set_fact:
    lifeboat_results: "{{ __lifeboat_summary.by_host[inventory_hostname] }}"
  when: __lifeboat_goal == 'recover'

- name: Report
  ansible.builtin.import_role:
    name: lifeboat.recovery.report
  run_once: true # noqa: run-once[task]
  vars:
    __lifeboat_report: "{{ __lifeboat_summary.report }}"
  tags: lifeboat_report
