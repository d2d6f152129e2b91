---
__lifeboat_goal: move
__lifeboat_wanted_names: "{{ __lifeboat_wanted | map(attribute='subject.name') | list }}"
__lifeboat_other: "{{ hostvars[lifeboat_target_host] }}"
# A sandbox takes its entry along, unless the other host has one for it.
__lifeboat_entries_there: "{{ __lifeboat_other.lifeboat_sandboxes | default([], true) }}"
__lifeboat_wanted_there: >-
  {{ (__lifeboat_entries_there + lifeboat_sandboxes | default([], true)
        | rejectattr('name', 'in', __lifeboat_entries_there | map(attribute='name') | list) | list)
     | lifeboat.recovery._targets(
         __lifeboat_wanted_names, __lifeboat_other.lifeboat_users | default(lifeboat_users | default(none)),
         __lifeboat_other.lifeboat_options | default(lifeboat_options | default(none))) }}
__lifeboat_to_start: "{{ __lifeboat_checked.sandboxes | rejectattr('has_moved') | map(attribute='name') | list }}"
__lifeboat_saved_ids: >-
  {{ dict(__lifeboat_saved.results | map(attribute='__lifeboat_name') | zip(__lifeboat_saved.results | map(attribute='backup.id'))) }}
