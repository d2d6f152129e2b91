---
- name: Become root, if that is possible
  block:
    - name: Install or remove the units that come before Docker at a shutdown
      lifeboat.recovery._watch:
        step: system
        state: "{{ lifeboat_watch_state }}"
        variables: "{{ __lifeboat_watch_shared | to_json | b64encode }}"
        owner: "{{ __lifeboat_owner }}"
      become: true
      become_user: root
      loop: "{{ __lifeboat_watch_with_system_side }}"
      loop_control:
        loop_var: __lifeboat_owner
      register: __lifeboat_watch_as_root
  rescue:
    - name: Fail, unless only becoming root failed and that is optional
      ansible.builtin.fail:
        msg: The part that needs root has failed, as shown above.
      when: >-
        lifeboat_watch_system == 'always'
        or __lifeboat_watch_as_root.results | default([]) | selectattr('error', 'defined') | list | length > 0

    - name: Warn of what was skipped
      ansible.builtin.debug:
        msg: >-
          WARNING: without root, {{ 'nothing keeps Docker up at a shutdown until the sandboxes are stopped'
          if lifeboat_watch_state == 'present' else 'the units in /etc/systemd/system stay, and do nothing' }}.
          Run this again with --ask-become-pass.
