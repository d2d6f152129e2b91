---
- name: Merge, write and publish the report # noqa: run-once[task]
  lifeboat.recovery._report:
    reports: "{{ __lifeboat_report | default(lifeboat_reports) }}"
    run: "{{ __lifeboat_report.runs[0].id | default('') }}"
    published: "{{ __lifeboat_report is undefined and lifeboat_report_published | bool }}"
    collected: "{{ __lifeboat_collected | default({}) }}"
    directory: "{{ lifeboat_report_dir }}"
    cumulative: "{{ lifeboat_report_cumulative }}"
  run_once: true
  register: __lifeboat_reported
