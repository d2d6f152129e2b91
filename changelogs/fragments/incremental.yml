---
major_changes:
  - A live backup is of one moment for any program, such as PostgreSQL or Redis.
  - Backups are incremental. Each reads and stores only what has changed, and its directory is still complete.
  - ACLs, extended attributes, exact times, hard links, holes and same-size edits are kept for every user of the engine.
  - The outage of a recreate, a restore or a cold backup no longer grows with the size of the state, except for the
    writable layer of an OpenShell sandbox.
minor_changes:
  - sandbox_backup - add ``before_backup``, ``after_backup`` and ``max_pause``, and return ``paused_seconds``.
  - sandbox_drill - add ``start`` and ``health``, to run the workload on the restored copy.
  - The backup timer verifies the store and drills the newest backup once a week. See ``lifeboat_backup_check_every``.
breaking_changes:
  - Backups are written in format 3, which release 1.0.0 cannot read. Upgrade every host that is to restore them, and run
    the playbooks ``backup`` and ``watch`` again where a timer or a watch is installed.
  - A part of a backup that is larger than 8 MiB has several tars. The loop that restores by hand is unchanged. In place of
    ``tar -xOf tree-1.tar FILE``, use ``cat tree-1*.tar | tar -xOif - FILE``.
  - Backups share files by hard links. Copy a store with ``cp -a`` or ``rsync -aHS``, or the copy takes each backup's full size.
  - A plain container whose files never rest is paused for the last pass of a live backup. To forbid that, set ``max_pause`` to 0.
  - Where the engine allows no direct view of the files, as on Docker Desktop, a recreate that could lose an ACL and so
    widen access is refused with ``acl-unknown``. Any file that is not private counts. A restore
    that could widen access from a backup that could not see ACLs is refused too. If the files have no ACLs, set ``allow_acl_loss``.
  - A SQLite database is no longer locked for a backup, and its ``copy`` is ``quiet`` where it was ``by-log`` or ``locked``.
    Test for ``unproven`` instead.
  - For a user who is not root, reading files starts a short-lived container named ``lifeboat-helper-*``, also in check mode.
    Have anything that watches the engine's events ignore the label ``lifeboat.helper``.
