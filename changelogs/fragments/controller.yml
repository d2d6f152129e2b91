---
minor_changes:
  - The modules and roles work under Mitogen's strategies.
  - The controller no longer keeps payloads between runs. The directory ``~/.ansible/lifeboat-payloads`` can be deleted.
  - The role ``recover`` prints the table of the filter ``lifeboat_summary``, with the next command for each problem.
  - An undefined variable in ``lifeboat_allow_recreate``, or in the choice of a backup to restore, fails a host at its diagnosis.
