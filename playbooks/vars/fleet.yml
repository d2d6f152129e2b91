---
__lifeboat_state: "{{ hostvars.localhost.__lifeboat_rollout | default({}) }}"
# Work that continues after a halt must not escalate to the repairs that may have caused it.
__lifeboat_limits_after_halt: >-
  {{ {'allow_recreate': false, 'allow_rebuild': false} if __lifeboat_state.halted | default(none) is truthy else {} }}
__lifeboat_controller: "{{ hostvars.localhost.inventory_hostname }}"
__lifeboat_excluded: "{{ hostvars | default({}) | lifeboat.recovery._excluded }}"
__lifeboat_audience: "{{ [__lifeboat_pattern] | flatten | map('string') | list + __lifeboat_excluded }}"
# A group, or an expression over groups, may well be empty. So may a name that exists, under --limit.
__lifeboat_may_match_none: >-
  {{ __lifeboat_excluded | length > 0 or __lifeboat_pattern | string is not regex('^[-._A-Za-z0-9]+$')
     or (__lifeboat_pattern != 'all' and __lifeboat_pattern | string in groups | list + groups.all) }}
__lifeboat_if_none_matched: >-
  {{ [] if __lifeboat_may_match_none | bool else ['localhost', 'all'] if ansible_limit is defined else ['localhost'] }}
# The named sandboxes that only other hosts have.
__lifeboat_absent: "{{ __lifeboat_state.absent[inventory_hostname] | default([]) }}"
