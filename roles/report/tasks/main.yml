---
- name: Report on the controller
  run_once: true # noqa: run-once[task]
  become: false
  block:
    - name: Merge, write and publish the report # noqa: run-once[task]
      lifeboat.recovery._report:
        reports: "{{ __lifeboat_report | default(lifeboat_reports) }}"
        published: "{{ __lifeboat_report is undefined and lifeboat_report_published | bool }}"
        folder: "{{ lifeboat_report_dir }}"
        cumulative: "{{ lifeboat_report_cumulative }}"
      register: __lifeboat_reported

    - name: Show the report
      ansible.builtin.debug:
        msg: "{{ __lifeboat_reported.lines }}"
