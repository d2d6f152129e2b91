major_changes:
  - A sandbox in the phase Error on OpenShell 0.0.111 to 0.0.116 is revived in place, with its ID, container and files, by
    ``recover``, ``start``, ``restore`` and the watch. The revive changes the phase in the gateway's SQLite file. To forbid
    that, set ``lifeboat_allow_revive`` or the option ``allow_revive`` to false. ``gateway_database`` names a file that is not found.
minor_changes:
  - On those versions a recreate runs in steps and needs no ``allow_rebuild``, since a revive undoes a failed replacement.
  - With ``allow_rebuild``, a sandbox that NemoClaw has tied to its ID, and that a revive does not fix, is rebuilt by
    ``nemoclaw NAME rebuild``, and its files are checked afterwards.
  - Journals have format 4. Those of format 3 are read as they are.
breaking_changes:
  - A sandbox in Error no longer fails with ``rebuild-required`` where it can be revived. ``status`` gives
    ``sandbox-not-ready`` and the plan ``revive``, and a database that cannot be used gives ``revive-refused``. For the
    earlier codes, set ``lifeboat_allow_revive`` to false.
  - Release 1.0.0 cannot read a journal that this release has written. On a host whose watch or backup timer does not pull
    this release by itself, run the playbook ``watch`` or the role ``backup`` again before any other run.
bugfixes:
  - The commands that were printed for a NemoClaw sandbox in Error deleted it first, after which ``nemoclaw rebuild`` refuses
    and the policy is lost. They now only stop the container and run that command, and only where it can keep the state.
