---
- name: Update the rollout's state
  lifeboat.recovery._rollout:
    step: "{{ __lifeboat_step.step }}"
    goal: "{{ __lifeboat_step.goal | default(omit) }}"
    audience: "{{ __lifeboat_step.audience | default(omit) }}"
    stage: "{{ __lifeboat_step.stage | default(omit) }}"
  run_once: true # noqa: run-once[task]
  register: __lifeboat_updated

- name: Store the rollout's state
  ansible.builtin.set_fact:
    __lifeboat_rollout: "{{ __lifeboat_updated.state }}"
  run_once: true # noqa: run-once[task]
  delegate_to: "{{ __lifeboat_controller }}"
  delegate_facts: true
