---
# Not `default`, which would take every host if the pattern referred to an undefined variable.
__lifeboat_pattern: "{{ lifeboat_hosts if query('ansible.builtin.varnames', '^lifeboat_hosts$') else 'all' }}"
