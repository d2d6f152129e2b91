---
- name: Remember the first error
  ansible.builtin.set_fact:
    __lifeboat_why: >-
      {{ (ansible_failed_result.results | default([]) | select('failed') | first | default(ansible_failed_result)).msg }}

- name: Take the new ones out of service, if there are any
  delegate_to: "{{ lifeboat_target_host }}"
  ignore_unreachable: true
  block:
    - name: Stop them there
      lifeboat.recovery.sandbox: # noqa: args[module]
        state: stopped
      module_defaults:
        lifeboat.recovery.sandbox: "{{ __lifeboat_there[__lifeboat_name].sandbox | combine({'container_id': none}) }}"
      become: "{{ true if __lifeboat_there[__lifeboat_name].user else omit }}"
      become_user: "{{ __lifeboat_there[__lifeboat_name].user or omit }}"
      loop: "{{ __lifeboat_to_start | reverse | list }}"
      loop_control:
        loop_var: __lifeboat_name
      register: __lifeboat_halted
      failed_when: false

    - name: Keep them from starting at the next boot there
      lifeboat.recovery._move:
        step: retire
      module_defaults:
        lifeboat.recovery._move: "{{ __lifeboat_there[__lifeboat_name].sandbox_backup }}"
      become: "{{ true if __lifeboat_there[__lifeboat_name].user else omit }}"
      become_user: "{{ __lifeboat_there[__lifeboat_name].user or omit }}"
      loop: "{{ __lifeboat_to_start if __lifeboat_halted is reachable else [] }}"
      loop_control:
        loop_var: __lifeboat_name
      failed_when: false

- name: Check that they do not run there
  ansible.builtin.fail:
    msg: >-
      The move failed: {{ __lifeboat_why }}. Then {{ __lifeboat_unstopped | first }} could not be stopped on {{ lifeboat_target_host }},
      so nothing was started on {{ inventory_hostname }}. Run the move again, or stop it there and start it here.
  vars:
    __lifeboat_answers: "{{ __lifeboat_halted.results | default([]) | selectattr('msg', 'defined') | rejectattr('unreachable', 'defined') | list }}"
    __lifeboat_unstopped: >-
      {{ (__lifeboat_answers | rejectattr('error', 'defined') | list
          + __lifeboat_answers | selectattr('error', 'defined') | rejectattr('error.code', '==', 'sandbox-not-found') | list)
         | map(attribute='__lifeboat_name') | list }}
  when: __lifeboat_unstopped | length > 0

- name: Give the old ones their restart policies back
  lifeboat.recovery._move:
    step: reinstate
  module_defaults:
    lifeboat.recovery._move: "{{ __lifeboat_here[__lifeboat_name].sandbox_backup }}"
  become: "{{ true if __lifeboat_here[__lifeboat_name].user else omit }}"
  become_user: "{{ __lifeboat_here[__lifeboat_name].user or omit }}"
  loop: "{{ __lifeboat_to_start }}"
  loop_control:
    loop_var: __lifeboat_name

- name: Start the old ones
  lifeboat.recovery.sandbox: # noqa: args[module]
    state: started
  module_defaults:
    lifeboat.recovery.sandbox: "{{ __lifeboat_here[__lifeboat_name].sandbox }}"
  become: "{{ true if __lifeboat_here[__lifeboat_name].user else omit }}"
  become_user: "{{ __lifeboat_here[__lifeboat_name].user or omit }}"
  loop: "{{ __lifeboat_to_start }}"
  loop_control:
    loop_var: __lifeboat_name

- name: Fail with the first error
  ansible.builtin.fail:
    msg: >-
      The move failed: {{ __lifeboat_why }}. Running on {{ inventory_hostname }} again: {{ __lifeboat_to_start | join(', ') or 'nothing' }}.
      {{ 'A copy may still run on ' ~ lifeboat_target_host ~ ', so stop it there.' if __lifeboat_halted is unreachable else '' }}
