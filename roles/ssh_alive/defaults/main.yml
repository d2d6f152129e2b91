---
# A role's default, so that any variable of the user's wins. ssh takes an option's first value, so their settings do too.
ansible_ssh_extra_args: >-
  {{ lookup('lifeboat.recovery._ssh_extra_args') }} -o ServerAliveInterval=15 -o ServerAliveCountMax=6
