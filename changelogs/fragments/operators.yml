---
minor_changes:
  - Reports, the page and the metrics show when each sandbox was last checked, saved, sent to restic and drilled. With
    ``lifeboat_max_backup_age``, ``status`` exits with 2 for a backup that is missing or older.
  - Playbooks, the watch and the backup timer send alerts to ``lifeboat_notify`` through Apprise, and can ping a dead man's switch.
    The manual has alerting rules for Prometheus.
  - The playbook ``backups`` lists backups across the fleet and in restic. It also verifies, drills or removes them, lists a backup's
    files, and fetches one.
  - With ``lifeboat_since``, a report says what broke, what was done, and how long each sandbox was down.
  - The playbook ``restore`` brings back every sandbox of a lost host, with its networks and volumes. The playbook ``move`` takes
    sandboxes from one host to another.
  - The playbook ``rollback``, and ``undo_upgrade`` of ``sandbox_recreate``, go back to the image and the data from before the last
    upgrade. Retention keeps the backup that this needs.
  - With ``lifeboat_pull``, ``recreate`` pulls the new image first. Its report says from which image to which.
  - "``lifeboat_container_labels`` and ``lifeboat_compose_project`` choose plain containers. With nothing to look at, a report
    says so, and lists the containers that could be named."
  - The stdout callback ``lifeboat.recovery.table`` shows progress and the table alone. A report shows the end of the log of a
    container that has crashed.
breaking_changes:
  - In a report, a sandbox whose last backup, upload or drill failed is ``needs_operator``, and so is a host whose backup timer fails.
    Exit statuses and ``lifeboat_results`` are as before. To test only whether it runs, use its ``healthy``.
  - A name that some hosts of a run have is no failure on a host that has never had it. To require it everywhere, run each host
    with ``--limit``.
  - "``restore`` with ``lifeboat_source_host``, and with neither ``lifeboat_names`` nor ``lifeboat_allow_other_identity``, now takes
    all of that host's sandboxes. To take only those of ``lifeboat_sandboxes``, add ``lifeboat_all: true``."
