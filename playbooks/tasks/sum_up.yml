---
- name: Tally the hosts
  lifeboat.recovery._rollout:
    step: finish
  run_once: true # noqa: run-once[task]
  register: __lifeboat_tally

- name: Close the count
  ansible.builtin.set_fact:
    __lifeboat_rollout:
      failing: "{{ __lifeboat_tally.failing }}"
      judged: "{{ __lifeboat_tally.judged }}"
  run_once: true # noqa: run-once[task]
  delegate_to: "{{ __lifeboat_controller }}"
  delegate_facts: true

- name: Publish the results
  ansible.builtin.set_fact:
    lifeboat_results: "{{ __lifeboat_tally.by_host[inventory_hostname] }}"
  when: __lifeboat_goal == 'recover'

- name: Report
  ansible.builtin.import_role:
    name: lifeboat.recovery.report
  run_once: true # noqa: run-once[task]
  vars:
    __lifeboat_report: "{{ __lifeboat_tally.report }}"
  tags: lifeboat_report
