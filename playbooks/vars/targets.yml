---
# Tasks loop over its subjects: Ansible prints a loop's items, and an option can hold a credential.
# `default` would take a variable that refers to an undefined one for unset, which means every sandbox, or the whole
# of the latest backup. The dictionary is built in place: before 2.19, a variable that held a date would become text.
__lifeboat_wanted: >-
  {%- set given = query('ansible.builtin.varnames', '^lifeboat_') -%}
  {%- set for_restore = given | select('match', __lifeboat_restore_variables) | list if __lifeboat_goal == 'restore' else [] -%}
  {{ (lifeboat_sandboxes if 'lifeboat_sandboxes' in given else none) | lifeboat.recovery._targets(
       lifeboat_names if 'lifeboat_names' in given else none,
       lifeboat_users if 'lifeboat_users' in given else none,
       lifeboat_options if 'lifeboat_options' in given else none,
       lifeboat_allow_revive if 'lifeboat_allow_revive' in given else none,
       allow_recreate=lifeboat_allow_recreate if 'lifeboat_allow_recreate' in given else none,
       allow_rebuild=lifeboat_allow_rebuild | default(none),
       image=lifeboat_image | default(none) if __lifeboat_goal == 'recreate' else none,
       backup_variables=dict(for_restore | zip(query('ansible.builtin.vars', *for_restore))),
       labels=lifeboat_container_labels if 'lifeboat_container_labels' in given else none,
       project=lifeboat_compose_project if 'lifeboat_compose_project' in given else none,
       chosen=none if __lifeboat_is_choosing is defined else __lifeboat_chosen | default({}),
       may_take_all=__lifeboat_goal not in ['stop', 'recreate', 'rollback', 'restore', 'move'] or lifeboat_all | default(false, true) | bool) }}
__lifeboat_restore_variables: ^lifeboat_(backup_id|label|before|only|restore_scope|source_host|source_name|allow_other_identity|create)$
