---
ancestor: null
releases:
  1.0.0:
    changes:
      release_summary: The first release. It diagnoses, repairs, backs up, restores
        and recreates OpenShell sandboxes and plain containers, on one host or a fleet.
        A playbook that is written against this release works in every later one,
        and every later release opens its backups (format 2) and journals (format
        3).
    release_date: '2026-12-29'
  1.1.0:
    changes:
      breaking_changes:
        - A SQLite database is no longer locked for a backup, and its ``copy`` is
          ``quiet`` where it was ``by-log`` or ``locked``. Test for ``unproven`` instead.
        - A ``health.command`` that exits with status 126 or 127 could not run, and
          no longer leads to a repair. Have a check that fails exit with another status.
        - A ``health.http.path`` that may hold a credential is no longer put on the
          command line of ``wget`` in an OpenShell sandbox. Add ``curl`` to the image,
          or use ``health.command``.
        - A container that swarm, Kubernetes, Nomad, ECS or a systemd service manages
          is no longer stopped, started or replaced, and fails with ``container-managed``.
          Use its manager, and take live backups.
        - A live backup that finds no moment at which its files rest is ``unproven``.
          It names them under ``not_carried.one_moment``. Leave them out with ``excludes``,
          or use ``consistency=cold``.
        - A live backup that is not of one moment fails with ``backup-incomplete``,
          and so does the timer's run. The copy is kept. Set ``consistency`` to ``cold``,
          or leave the named files out with ``excludes``. For the earlier behaviour,
          set ``allow_unproven`` to true, and run the playbook ``backup`` again on
          hosts that have a timer.
        - A name that some hosts of a run have is no failure on a host that has never
          had it. To require it everywhere, run each host with ``--limit``.
        - A part of a backup that is larger than 8 MiB has several tars. The loop
          that restores by hand is unchanged. In place of ``tar -xOf tree-1.tar FILE``,
          use ``cat tree-1*.tar | tar -xOif - FILE``.
        - A plain container that exited with status 0 by itself, and has neither a
          check nor a policy that always restarts it, counts as ``stopped``. Give
          a service ``health``, or use the playbook ``start``.
        - A plain container that handles its stop signal, and sets no stop timeout,
          has ``timeout`` seconds to end in place of 10. Set ``--stop-timeout`` for
          another limit.
        - A plain container whose files never rest is paused for the last pass of
          a live backup. To forbid that, set ``max_pause`` to 0.
        - A plain container's writable bind mounts are saved by default, except sockets,
          devices, system directories and the store. To do without one, such as a
          large media directory, name it in ``excludes``.
        - A recreate by ``sandbox_recover`` carries the changes outside ``paths``
          too. To drop them, set ``outside_changes=ignore``.
        - A recreate copies what ``excludes`` matches into the replacement. To be
          rid of such files, delete them in the container.
        - A recreate onto another image is refused if the engine no longer has the
          old one. Load or pull it first.
        - A recreate that did not fix a sandbox is not repeated by ``recover`` until
          something has changed. Run the playbook ``recreate`` with ``lifeboat_force``
          to try again.
        - A replacement keeps a host name that the engine generated. A workload that
          takes its host name for its container's ID must read the ID elsewhere, or
          be given its container's name.
        - A restore into a plain container that had crashed starts it. Stop it with
          the playbook ``stop`` first to keep it down.
        - A restore of ``latest`` skips a state on which a repair has failed, a damaged
          database, a backup that failed its task, and an unhealthy state that a restore
          has replaced. It fails if the latest is of a wiped state and would change
          nothing. To get such a backup, give its ID as ``backup_id``.
        - A restore with ``create`` and ``latest`` uses the image that last ran. For
          the image in a backup, give its ID as ``backup_id``.
        - A rollback no longer rewinds what a replacement with the same image and
          command wrote. To go back to the earlier files, restore the transaction's
          backup.
        - A sandbox in Error no longer fails with ``rebuild-required`` where it can
          be revived. ``status`` gives ``sandbox-not-ready`` and the plan ``revive``,
          and a database that cannot be used gives ``revive-refused``. For the earlier
          codes, set ``lifeboat_allow_revive`` to false.
        - At most three backups are held for sudden shrinks, and a rebuild ends the
          hold of an earlier rebuild's backup. To keep one for good, write any other
          text into its file ``HOLD``.
        - Backups are written in format 3, which release 1.0.0 cannot read. Upgrade
          every host that is to restore them, and run the playbooks ``backup`` and
          ``watch`` again where a timer or a watch is installed.
        - Backups share files by hard links. Copy a store with ``cp -a`` or ``rsync
          -aHS``, or the copy takes each backup's full size.
        - Copies that repairs and recreates make no longer count towards ``keep``,
          so a store can hold more backups than before. Where space is short, lower
          ``keep``.
        - For a user who is not root, reading files starts a short-lived container
          named ``lifeboat-helper-*``, also in check mode. Have anything that watches
          the engine's events ignore the label ``lifeboat.helper``.
        - In a report, a sandbox whose last backup, upload or drill failed is ``needs_operator``,
          and so is a host whose backup timer fails. Exit statuses and ``lifeboat_results``
          are as before. To test only whether it runs, use its ``healthy``.
        - On OpenShell 0.1, a sandbox in the phase Completed counts as finished, and
          ``recover`` leaves it alone. To have it started again, give it a ``health``
          check.
        - Release 1.0.0 cannot read a journal that this release has written. On a
          host whose watch or backup timer does not pull this release by itself, run
          the playbook ``watch`` or the role ``backup`` again before any other run.
        - Sandboxes are found in every workspace. To work in ``default`` alone, set
          ``workspace`` to it. For a watch or a backup timer to find the others, run
          its playbook again.
        - Scheduling backups adds to the sandboxes that are on the timer, where it
          used to replace them. To take one off, run with ``lifeboat_backup_schedule=never``
          and its name in ``lifeboat_names``. To remove the whole timer, name none.
        - The value ``last_backup``, and the metric ``lifeboat_sandbox_last_backup_timestamp_seconds``,
          are of the newest good backup. An alert on its age now fires while only
          bad backups are made. ``sandbox_backup_info`` lists them all.
        - Where the engine allows no direct view of the files, as on Docker Desktop,
          a recreate that could lose an ACL and so widen access is refused with ``acl-unknown``.
          Any file that is not private counts. A restore that could widen access from
          a backup that could not see ACLs is refused too. If the files have no ACLs,
          set ``allow_acl_loss``.
        - With ``backoff``, as under the watch, a plain container that was stopped
          against its restart policy stays stopped. Run ``recover`` without it to
          start one.
        - '``restore`` with ``lifeboat_source_host``, and with neither ``lifeboat_names``
          nor ``lifeboat_allow_other_identity``, now takes all of that host''s sandboxes.
          To take only those of ``lifeboat_sandboxes``, add ``lifeboat_all: true``.'
        - sandbox_restore - a saved bind mount that differs from the backup fails
          the restore before the stop. Name it in ``paths`` or ``only`` to have it
          put back, or in ``excludes`` to leave it alone. One that the backup's own
          ``paths`` named is now put back, where it was left alone with a warning.
          To keep that, name it in the restore's ``excludes``.
      bugfixes:
        - A Station or Spark whose firmware does not say so is known by its GPU.
        - A bind source that Docker Desktop names by a path in its own machine no
          longer counts as missing.
        - A container that something removes when it stops no longer loses its state
          to a cold backup, restart or recreate. The copy that is made for this before
          the stop makes those tasks longer, but not their outage.
        - A device node that is gone, and a device that ``/etc/cdi`` defines twice,
          make a CDI file ``stale``, as they do for the engine.
        - A forward outlives the unit that started it in a system container whose
          host has cgroup v1.
        - A hard link to a file of the image is saved also if its name is not UTF-8.
        - A healthy replacement is no longer rolled back because its health check
          has a long interval.
        - A live backup no longer fails when a directory goes while the engine lists
          the container's changes.
        - A lock of NemoClaw's from an earlier boot is taken back, also if it names
          another PID namespace, as after a restart of WSL.
        - A lock on another SQLite database of the host no longer makes the copy of
          an idle one ``unproven``.
        - A macOS target is refused before anything is changed.
        - A name in ``/`` that is not UTF-8 is saved, and a file whose name begins
          like a compressed file, such as ``BZh``, is restored.
        - A rebuild no longer fails because Docker was upgraded since the sandbox
          was created, and masks other paths by default.
        - A recreate or restore onto another image no longer puts back the old image's
          files of which only the owner or mode had changed.
        - A recreate works when ``paths`` names a directory inside a volume.
        - A repair by one user no longer starts the empty replacement of another user's
          open recreate.
        - A restore and a recreate sync what they wrote before they record it as done.
        - A restore makes a volume that has been added over saved files equal to the
          backup, and fills a volume or directory that was a bind mount. It is refused
          if a mount has moved, or if the data lies under another container's generated
          host name.
        - A restart or restore on OpenShell before 0.0.105 no longer risks a minute
          in the phase Error.
        - A restore that had nothing to write starts a crashed container, and fails
          if it does not become healthy.
        - A restore that was undone can be made again without ``force``. A repeat
          that restores nothing says so.
        - A restore with ``create`` fails if the container cannot join one of its
          networks.
        - A sandbox whose creation NemoClaw has not finished is left alone.
        - A setuid or setgid program with hard links can be restored into a volume.
        - A value in ``-e`` that Ansible truncates at a space, such as ``lifeboat_names="a,
          b"``, is refused.
        - A working container whose health check calls a missing program is no longer
          restarted or recreated.
        - After a rebuild, a sandbox's earlier backups are still its own, and its
          excluded files and the forwards that its user started come back.
        - At boot the watch waits for NVIDIA's CDI file, and does not leave the sandbox
          down until its next run.
        - Backups made under ``dockerd --userns-remap`` can be restored, those of
          release 1.0.0 too.
        - Deleting ``retention.json`` no longer lets a backup by hand thin out those
          of the timer.
        - Docker SDK 7.0 and older work with requests 2.32 and later. That pair was
          reported as an engine that is down.
        - For a gateway that has no service, the advice is now ``nemoclaw NAME doctor
          --fix``.
        - Hosts that create one restic repository at the same moment leave one key.
          A repository with keys that do not fit is named as such.
        - On Docker 29.2 and later, a container with ``--gpus`` is not stopped while
          a stale CDI file would keep it from starting.
        - On Docker 29.7 and later, a stop may take as long as the daemon's ``default-stop-timeout``.
        - On Docker 29.7.2 and later, a relative symlink out of a volume is restored
          under a read-only root too.
        - On Podman, a backup no longer fails after the workload has written in ``/run``.
        - OpenShell sandboxes can be reached from a Python that lacks ``os.memfd_create``,
          as conda's does.
        - Process ID files and lock files are not put back, since they kept the workload
          from starting.
        - Records of Shields that an upgrade to NemoClaw v0.0.120 or later left behind
          no longer block a repair.
        - The GPU guard sees ``--gpus`` on Podman 6, and a CDI file that Docker has
          rejected.
        - The commands that were printed for a NemoClaw sandbox in Error deleted it
          first, after which ``nemoclaw rebuild`` refuses and the policy is lost.
          They now only stop the container and run that command, and only where it
          can keep the state.
        - The links of units, their removal, linger and the packages that the ``host``
          role builds survive a power cut right after the run.
        - The option ``before`` no longer takes a later backup that was made while
          the clock was behind.
        - The playbook ``report`` fails for an undefined variable in ``lifeboat_hosts``,
          and no longer takes every host.
        - The watch and the backup timer are refused while the user's systemd manager
          lacks the group of the engine's socket. They were installed, and every run
          failed.
        - The watch no longer holds up the restart of a Docker that has crashed or
          hangs. To shorten the wait from at most 15 s to none, run the ``watch``
          playbook once as a user who can become root.
        - The watch starts a container with the policy ``unless-stopped`` that Docker
          29 has ended after its own crash. It took that for a user's stop.
        - With the containerd image store, room for a writable layer is looked for
          on containerd's disk, and a file that vanishes while the engine measures
          a layer no longer fails a backup.
      major_changes:
        - A backup records how to create its OpenShell sandbox, so that ``create``
          brings back one that is gone.
        - A backup records the health of its sandbox. The newest healthy one outlives
          retention, in the store and in restic, and neither the copies that repairs
          make nor backups of an unhealthy sandbox displace one that worked.
        - A live backup is of one moment for any program, such as PostgreSQL or Redis.
        - A sandbox in the phase Error on OpenShell 0.0.111 to 0.0.116 is revived
          in place, with its ID, container and files, by ``recover``, ``start``, ``restore``
          and the watch. The revive changes the phase in the gateway's SQLite file.
          To forbid that, set ``lifeboat_allow_revive`` or the option ``allow_revive``
          to false. ``gateway_database`` names a file that is not found.
        - ACLs, extended attributes, exact times, hard links, holes and same-size
          edits are kept for every user of the engine.
        - Backups are incremental. Each reads and stores only what has changed, and
          its directory is still complete.
        - NemoClaw v1 deployments are found, and their agents are checked and started
          again by a ``nemoclaw apply`` that replaces nothing. See ``deployment_dirs``
          and ``deployment_environment_file``. This has run only against a stand-in.
        - Sandboxes of OpenShell 0.1 are diagnosed, repaired, backed up, restored
          and rebuilt, on Docker and Podman. This has run only against a stand-in.
        - The outage of a recreate, a restore or a cold backup no longer grows with
          the size of the state, except for the writable layer of an OpenShell sandbox.
      minor_changes:
        - A backup's ``consistency`` is ``killed``, and not ``cold``, if the workload
          had to be killed at the stop.
        - A halted rollout of ``recover`` or ``start`` still starts the hosts that
          need no more than that.
        - A plain container whose check is silent for ``health.timeout`` is unhealthy,
          and the probe is killed.
        - A start warns if NemoClaw's registry still says that the sandbox is stopped.
        - After a start, an OpenClaw that has no control helper is awaited at ``/readyz``.
        - An undefined variable in ``lifeboat_allow_recreate``, or in the choice of
          a backup to restore, fails a host at its diagnosis.
        - Backups have the keys ``health``, ``by_repair`` and ``flaw``, a restore
          returns ``passed_over``, and reports have the finding ``backup-not-good``.
        - From NemoClaw v0.0.131, the ``declared`` scope is all of ``/sandbox``, and
          no configuration is merged.
        - Journals have format 4. Those of format 3 are read as they are.
        - On those versions a recreate runs in steps and needs no ``allow_rebuild``,
          since a revive undoes a failed replacement.
        - Playbooks, the watch and the backup timer send alerts to ``lifeboat_notify``
          through Apprise, and can ping a dead man's switch. The manual has alerting
          rules for Prometheus.
        - Reports, the page and the metrics show when each sandbox was last checked,
          saved, sent to restic and drilled. With ``lifeboat_max_backup_age``, ``status``
          exits with 2 for a backup that is missing or older.
        - The backup timer verifies the store and drills the newest backup once a
          week. See ``lifeboat_backup_check_every``.
        - The changes in a small directory of the image are read from the engine in
          one request, and not in one each.
        - The controller no longer keeps payloads between runs. The directory ``~/.ansible/lifeboat-payloads``
          can be deleted.
        - The first backup after the upgrade is a new one even if the state is unchanged,
          since earlier ones do not record health. So is the first after a recreate
          that saved a state which no other backup has.
        - The hint of a failed repair gives the command that restores the last healthy
          backup.
        - The modules and roles work under Mitogen's strategies.
        - The playbook ``backups`` lists backups across the fleet and in restic. It
          also verifies, drills or removes them, lists a backup's files, and fetches
          one.
        - The playbook ``restore`` brings back every sandbox of a lost host, with
          its networks and volumes. The playbook ``move`` takes sandboxes from one
          host to another.
        - The playbook ``rollback``, and ``undo_upgrade`` of ``sandbox_recreate``,
          go back to the image and the data from before the last upgrade. Retention
          keeps the backup that this needs.
        - The role ``recover`` prints the table of the filter ``lifeboat_summary``,
          with the next command for each problem.
        - The stdout callback ``lifeboat.recovery.table`` shows progress and the table
          alone. A report shows the end of the log of a container that has crashed.
        - The watch's script runs a playbook on its host, with the watch's settings,
          as ``lifeboat-watch play PLAYBOOK``. The commands in a unit's report use
          it, and so work where the collection is not installed.
        - What a plain container depends on is started before it is repaired, and
          the containers that share its namespaces are restarted after it.
        - With ``allow_rebuild``, a sandbox that NemoClaw has tied to its ID, and
          that a revive does not fix, is rebuilt by ``nemoclaw NAME rebuild``, and
          its files are checked afterwards.
        - With ``lifeboat_pull``, ``recreate`` pulls the new image first. Its report
          says from which image to which.
        - With ``lifeboat_since``, a report says what broke, what was done, and how
          long each sandbox was down.
        - '``lifeboat_container_labels`` and ``lifeboat_compose_project`` choose plain
          containers. With nothing to look at, a report says so, and lists the containers
          that could be named.'
        - sandbox_backup - add ``before_backup``, ``after_backup`` and ``max_pause``,
          and return ``paused_seconds``.
        - sandbox_drill - add ``start`` and ``health``, to run the workload on the
          restored copy.
        - sandbox_info, sandbox_recover and reports give each sandbox's ``workspace``.
        - sandbox_recreate, sandbox_recover - ``left_out`` lists the changes outside
          ``paths`` and the tmpfs mounts that a replacement did not get.
        - sandbox_restore - restore the backups that NemoClaw writes from v0.0.131,
          which are one archive of ``/sandbox``. The checksum is verified first, and
          the keys that NemoClaw took out are filled in from the sandbox.
      release_summary: This release revives OpenShell sandboxes in Error, and adds
        OpenShell 0.1 and NemoClaw v1, which have run only against stand-ins. Live
        backups are incremental and of one moment. For unattended use there are backup
        health, alerts, a timeline, and one command each for a lost host, a move and
        a bad upgrade. Several defaults are safer, so read the breaking changes before
        you upgrade. Backups (format 3) and journals (format 4) are new, and those
        of 1.0.0 still open.
    fragments:
      - 1.1.0.yml
      - classic.yml
      - controller.yml
      - fewer-requests.yml
      - good-backups.yml
      - hosts.yml
      - incremental.yml
      - machines.yml
      - openshell-0.1.yml
      - operators.yml
      - repairs.yml
      - revive.yml
      - state.yml
    plugins:
      callback:
        - description: Show each host's progress, then the table, and nothing else
          name: table
          namespace: null
    release_date: '2027-01-02'
