---
- name: Back up each sandbox
  lifeboat.recovery.sandbox_backup: # noqa: args[module]
    consistency: live
    scope: all
    outside_changes: carry
    # The copy that moves is made after the stop.
    allow_unproven: "{{ __lifeboat_is_stopped is undefined }}"
  module_defaults:
    lifeboat.recovery.sandbox_backup: "{{ __lifeboat_here[__lifeboat_name].backup | combine({'label': none}) }}"
  become: "{{ true if __lifeboat_here[__lifeboat_name].user else omit }}"
  become_user: "{{ __lifeboat_here[__lifeboat_name].user or omit }}"
  loop: "{{ __lifeboat_names }}"
  loop_control:
    loop_var: __lifeboat_name
  register: __lifeboat_saved
