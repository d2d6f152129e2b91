---
- name: Write the report
  ansible.builtin.import_tasks: write.yml

- name: Show the report # noqa: run-once[task]
  ansible.builtin.debug:
    msg: "{{ __lifeboat_reported.lines }}"
  run_once: true
  vars:
    __lifeboat_shown_as: table
