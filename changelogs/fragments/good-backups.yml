major_changes:
  - A backup records the health of its sandbox. The newest healthy one outlives retention, in the store and in restic, and
    neither the copies that repairs make nor backups of an unhealthy sandbox displace one that worked.
minor_changes:
  - Backups have the keys ``health``, ``by_repair`` and ``flaw``, a restore returns ``passed_over``, and reports have the
    finding ``backup-not-good``.
  - The hint of a failed repair gives the command that restores the last healthy backup.
  - A backup's ``consistency`` is ``killed``, and not ``cold``, if the workload had to be killed at the stop.
  - The first backup after the upgrade is a new one even if the state is unchanged, since earlier ones do not record health.
    So is the first after a recreate that saved a state which no other backup has.
breaking_changes:
  - A live backup that is not of one moment fails with ``backup-incomplete``, and so does the timer's run. The copy is kept.
    Set ``consistency`` to ``cold``, or leave the named files out with ``excludes``. For the earlier behaviour, set
    ``allow_unproven`` to true, and run the playbook ``backup`` again on hosts that have a timer.
  - A restore of ``latest`` skips a state on which a repair has failed, a damaged database, a backup that failed its
    task, and an unhealthy state that a restore has replaced. It fails if the latest is of a wiped state and would change
    nothing. To get such a backup, give its ID as ``backup_id``.
  - A restore with ``create`` and ``latest`` uses the image that last ran. For the image in a backup, give its ID as ``backup_id``.
  - The value ``last_backup``, and the metric ``lifeboat_sandbox_last_backup_timestamp_seconds``, are of the newest good backup.
    An alert on its age now fires while only bad backups are made. ``sandbox_backup_info`` lists them all.
  - At most three backups are held for sudden shrinks, and a rebuild ends the hold of an earlier rebuild's backup. To keep
    one for good, write any other text into its file ``HOLD``.
  - Scheduling backups adds to the sandboxes that are on the timer, where it used to replace them. To take one off, run with
    ``lifeboat_backup_schedule=never`` and its name in ``lifeboat_names``. To remove the whole timer, name none.
  - Copies that repairs and recreates make no longer count towards ``keep``, so a store can hold more backups than before.
    Where space is short, lower ``keep``.
bugfixes:
  - A restore with ``create`` fails if the container cannot join one of its networks.
  - A restore that was undone can be made again without ``force``. A repeat that restores nothing says so.
  - A restore that had nothing to write starts a crashed container, and fails if it does not become healthy.
  - Hosts that create one restic repository at the same moment leave one key. A repository with keys that do not fit is
    named as such.
  - After a rebuild, a sandbox's earlier backups are still its own, and its excluded files and the forwards that its user
    started come back.
  - The option ``before`` no longer takes a later backup that was made while the clock was behind.
  - Deleting ``retention.json`` no longer lets a backup by hand thin out those of the timer.
