---
- name: Move them
  block:
    - name: Stop them here, each before those that it depends on
      lifeboat.recovery.sandbox: # noqa: args[module]
        state: stopped
      module_defaults:
        lifeboat.recovery.sandbox: "{{ __lifeboat_here[__lifeboat_name].sandbox }}"
      become: "{{ true if __lifeboat_here[__lifeboat_name].user else omit }}"
      become_user: "{{ __lifeboat_here[__lifeboat_name].user or omit }}"
      loop: "{{ __lifeboat_checked.sandboxes | map(attribute='name') | reverse | list }}"
      loop_control:
        loop_var: __lifeboat_name

    - name: Send their last state
      ansible.builtin.import_tasks: move_save.yml
      vars:
        __lifeboat_names: "{{ __lifeboat_to_start }}"
        __lifeboat_is_stopped: true

    - name: Keep the old ones from starting at the next boot
      lifeboat.recovery._move:
        step: retire
      module_defaults:
        lifeboat.recovery._move: "{{ __lifeboat_here[__lifeboat_name].sandbox_backup }}"
      become: "{{ true if __lifeboat_here[__lifeboat_name].user else omit }}"
      become_user: "{{ __lifeboat_here[__lifeboat_name].user or omit }}"
      loop: "{{ __lifeboat_here | list }}"
      loop_control:
        loop_var: __lifeboat_name
      register: __lifeboat_retired

    # Ansible would otherwise drop this host when the other is lost, and with it the rescue.
    - name: Bring them up on the other host
      delegate_to: "{{ lifeboat_target_host }}"
      ignore_unreachable: true
      block:
        - name: Restore them there
          lifeboat.recovery.sandbox_restore: # noqa: args[module]
            backup_id: "{{ __lifeboat_saved_ids[__lifeboat_name] }}"
            container_id: "{{ (__lifeboat_checked.sandboxes | selectattr('name', '==', __lifeboat_name) | first).container_id or omit }}"
            create: true
            allow_other_identity: true
            force: true
            scope: all
          module_defaults:
            lifeboat.recovery.sandbox_restore: >-
              {{ __lifeboat_there[__lifeboat_name].restore | dict2items
                 | rejectattr('key', 'in', ['container_id', 'only', 'before', 'source_host', 'source_name']) | items2dict }}
          become: "{{ true if __lifeboat_there[__lifeboat_name].user else omit }}"
          become_user: "{{ __lifeboat_there[__lifeboat_name].user or omit }}"
          loop: "{{ __lifeboat_to_start }}"
          loop_control:
            loop_var: __lifeboat_name
          register: __lifeboat_restored

        # One that had moved away from there before is still stopped, and has no restart policy.
        - name: Prove them there
          lifeboat.recovery.sandbox: # noqa: args[module]
            state: started
            allow_recreate: false
          module_defaults:
            lifeboat.recovery.sandbox: "{{ __lifeboat_there[__lifeboat_name].sandbox | combine({'container_id': none}) }}"
          become: "{{ true if __lifeboat_there[__lifeboat_name].user else omit }}"
          become_user: "{{ __lifeboat_there[__lifeboat_name].user or omit }}"
          loop: "{{ __lifeboat_checked.sandboxes | map(attribute='name') | list if __lifeboat_restored is reachable else [] }}"
          loop_control:
            loop_var: __lifeboat_name
          register: __lifeboat_proven

        - name: Give them their restart policies there
          lifeboat.recovery._move:
            step: reinstate
            restart_policy: "{{ __lifeboat_moved.restart_policy }}"
          module_defaults:
            lifeboat.recovery._move: "{{ __lifeboat_there[__lifeboat_moved.__lifeboat_name].sandbox_backup }}"
          become: "{{ true if __lifeboat_there[__lifeboat_moved.__lifeboat_name].user else omit }}"
          become_user: "{{ __lifeboat_there[__lifeboat_moved.__lifeboat_name].user or omit }}"
          loop: "{{ __lifeboat_retired.results if __lifeboat_restored is reachable else [] }}"
          loop_control:
            loop_var: __lifeboat_moved
            label: "{{ __lifeboat_moved.__lifeboat_name }}"
          register: __lifeboat_adopted

    - name: Check that the other host answered throughout
      ansible.builtin.fail:
        msg: contact with {{ lifeboat_target_host }} was lost
      when: __lifeboat_restored is unreachable or __lifeboat_proven is unreachable or __lifeboat_adopted is unreachable
  rescue:
    - name: Start them here again
      ansible.builtin.import_tasks: move_back.yml
