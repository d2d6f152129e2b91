---
# Tasks loop over its subjects: Ansible prints a loop's items, and an option can hold a credential.
__lifeboat_recreate_targets: >-
  {{ lifeboat_sandboxes | lifeboat.recovery._targets(
       lifeboat_names, lifeboat_users, lifeboat_options, lifeboat_allow_revive,
       allow_rebuild=lifeboat_allow_rebuild, image=lifeboat_image,
       labels=lifeboat_container_labels, project=lifeboat_compose_project,
       chosen=none if __lifeboat_is_choosing is defined else __lifeboat_chosen | default({})) }}

# These are evaluated inside the loop over sandboxes.
# ansible_check_mode knows only of --check, and not of the check_mode keyword.
__lifeboat_checking: "{{ __lifeboat_pair.0.host.check_mode }}"
__lifeboat_address: >-
  {{ {'name': lifeboat_sandbox.name}
     | combine({'gateway': lifeboat_sandbox.gateway, 'workspace': lifeboat_sandbox.workspace} if lifeboat_sandbox.gateway else {}) }}
__lifeboat_recreate: >-
  {{ __lifeboat_target.sandbox_recreate | combine(__lifeboat_address, {'container_id': lifeboat_sandbox.container_id}) }}
__lifeboat_in_one_call: "{{ lifeboat_sandbox.recreate == 'in-one-call' }}"
__lifeboat_steps: >-
  {{ [__lifeboat_planned, __lifeboat_single_call, __lifeboat_prepared, __lifeboat_saved, __lifeboat_staged, __lifeboat_restored,
      __lifeboat_proven, __lifeboat_committed, __lifeboat_forwarded, __lifeboat_undo]
     | select | rejectattr('skipped', 'defined') | list }}
__lifeboat_deferral: >-
  {{ __lifeboat_steps | selectattr('error', 'defined') | selectattr('error.code', '==', 'gpu-busy') | map(attribute='msg') | join }}
# Only under ignore_unreachable does a play go on after that.
__lifeboat_has_lost_a_step: "{{ __lifeboat_steps | selectattr('unreachable', 'defined') | list | length > 0 }}"
