---
- name: Build this host's entry
  lifeboat.recovery._rollout:
    step: entry
  register: __lifeboat_own

# Not a change, since the time in it differs at every run. A failure is a note in the report.
- name: Write the metrics
  ansible.builtin.copy:
    content: "{{ __lifeboat_own.entry | lifeboat.recovery.lifeboat_metrics(source=__lifeboat_file | splitext | first) }}"
    dest: "{{ lifeboat_metrics_dir }}/{{ __lifeboat_file }}"
    mode: "0644"
  vars:
    __lifeboat_file: "{{ lifeboat_metrics_file | default('lifeboat.prom', true) }}"
  diff: false
  changed_when: false
  register: __lifeboat_metrics
  ignore_errors: true
