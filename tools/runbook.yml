---
# What each code means. `./dev docs` makes the tables of docs/errors.md from this, in this order.
# A code's layer and usual next step come from `Code` in core/errors.py, or from `HINTS` in _fleet/backup_faults.py.
# `advice` is printed after that step, and must not repeat it. For a code that is in neither, it is the whole step.

input-and-host:
  invalid-input:
    meaning: An option is wrong, and the message names it.
    advice: The [reference](reference/README.md) lists the options.
  sandbox-not-found:
    meaning: >-
      The engine has no such sandbox or container. With the reason `never-seen`, the host has no record or backup of
      that name either, so a playbook [skips it there](playbooks.md#choosing-sandboxes) if another host of the run has
      it.
    advice: Check `docker_host` too. If the sandbox is gone, the error's own hint names its newest backup.
  sandbox-ambiguous:
    meaning: Several containers or gateways claim the name, or another container has taken the sandbox's place.
    advice: Choose one with `gateway` or `container_id`.
  sandbox-busy:
    meaning: >-
      Another run holds the lock or a lease, or `nemoclaw` holds its own lock. `sandbox_recover` reports `deferred` and
      does not fail.
    advice: >-
      The report shows [how far that run has got](reports.md#a-run-that-is-under-way).
  limit-exceeded:
    meaning: A state tree, a file or a reply is past one of the [limits](limits.md).
    advice: The option `excludes` leaves files out.
  internal-error:
    meaning: The collection has a defect. An open transaction is rolled back, as it is for any failure.
  backing-off:
    meaning: >-
      With `backoff` set, the sandbox is broken again after a repair, and the next repair is not due yet.
      `sandbox_recover` reports `deferred`.
    advice: Otherwise, wait.
  repair-limit-reached:
    meaning: >-
      With [`backoff`](watch.md#back-off) set, the sandbox was broken again after `limit` repairs in a row, so no more
      are tried. `error.cause` is its own fault.
    advice: Leave `backoff` out of that run.
  sdk-missing:
    meaning: The target's Python cannot import the Docker SDK.
    advice: That [installs it](hosts.md). Or set `ansible_python_interpreter` to a Python that has it.
  permission-denied:
    meaning: This user cannot use the store, the journal or the registry.
    advice: A playbook takes the owner from `lifeboat_users`.
  no-space:
    meaning: The store's disk or the engine's is full, or would become full.
    advice: >-
      [State](state.md#space) says how much is needed. A lower `keep` also makes room.
  host-io-failed:
    meaning: >-
      Reading or writing a file on the host failed, for a cause other than space or permission.
  gpu-unavailable:
    meaning: >-
      The sandbox was not stopped, started or recreated, since the host could not give it its GPU.
      [GPUs](gpus.md#a-stop-that-would-lose-the-gpu) lists the reasons.
  gpu-busy:
    meaning: A planned recreate was not begun, since the sandbox's GPU is at work.

engine-and-upstream:
  engine-unreachable:
    meaning: The engine did not answer, hung up, or stalled for `stall_timeout`.
  engine-permission-denied:
    meaning: This user may not use the engine.
    advice: >-
      You can add this user to that group, or name another in `lifeboat_users`.
  engine-refused:
    meaning: The engine answered with an error.
  openshell-missing:
    meaning: The `openshell` command was not found.
    advice: A playbook takes the owner from `lifeboat_users`.
  openshell-version-unsupported:
    meaning: >-
      No recreate is known to be safe on this version or driver, so the state was saved. Or the CLI is too old for its
      gateway.
    advice: If the CLI is too old, upgrade it instead.
  openshell-failed:
    meaning: >-
      The CLI failed in a way that waiting does not cure. With the reason `unknown-answer`, its answer had a shape that
      is not known, and the state is saved.
  gateway-unreachable:
    meaning: The gateway is unknown or does not answer, or it is down and could not be started.
    advice: To have it started for you, name its unit in `gateway_service`. Check the user and `gateway` too.
  sandbox-record-missing:
    meaning: The gateway has no record for the container, or is deleting it.
  registry-invalid:
    meaning: NemoClaw's registry is malformed, names another driver, or shows an unfinished onboarding.
  sandbox-not-ready:
    meaning: >-
      The sandbox is not Ready, or cannot run a command. On OpenShell 0.1 the message has [the
      cause](openshell-0.1.md#the-repair-for-each-state).
    advice: If you have not tried `recover` yet, do that first.
  revive-refused:
    meaning: >-
      The gateway's database cannot be used, and was not written. `error.reason` [says
      why](revive.md#the-gateways-database).
    advice: If the file is already the right one, fix what the reason names.
  rebuild-required:
    meaning: >-
      A revive has failed, cannot help or is forbidden. So only a rebuild is left, or only a rebuild could undo a
      recreate. The state is saved.
    advice: >-
      That [allows a rebuild](revive.md#a-rebuild).
      Read `docker logs` first, since restoring an earlier backup may be enough. Never delete a NemoClaw sandbox.
  rebuild-refused:
    meaning: A prerequisite of a rebuild is missing, its rehearsal failed, or NemoClaw would not begin.
  rebuild-failed:
    meaning: The sandbox was deleted, and the new one does not hold the state yet. The backup is held.
    advice: It cannot go on if someone else has taken the name. After NemoClaw's rebuild, follow the error's own hint.
  nemoclaw-contained:
    meaning: >-
      NemoClaw lets nothing change the sandbox, since a process died in the middle of a change. A backup still works.
  apply-refused:
    meaning: >-
      NemoClaw v1's agent is down, and [its apply](openshell-0.1.md#nemoclaw-v1) would do more than start agents, or
      cannot be run.
    advice: You may have to supply credentials or start a sandbox. Or read the plan and apply it yourself.
  apply-failed:
    meaning: >-
      `nemoclaw apply` failed, or did more than its plan said.
    advice: If a sandbox has been replaced already, restore it with `allow_other_identity`.
  shields-auto-restore-required:
    meaning: The Shields were due to go up again, and their timer is gone.
    advice: >-
      `error.commands` has the exact commands.
  shields-timer-running:
    meaning: >-
      No recreate, rebuild, restore or cold backup begins while the Shields are down for a time. `sandbox_recover`
      reports `deferred`.
  shields-access-failed:
    meaning: A locked sandbox's owners and modes, or its Shields record, are not what a lock leaves.

container:
  container-identity-changed:
    meaning: The pinned container is gone, has been renamed, or is no longer the sandbox's.
    advice: In your own play, `sandbox_info` finds it.
  container-not-running:
    meaning: A diagnosis found the container stopped or paused.
  container-auto-remove:
    meaning: The container was run with `--rm`, so a stop would destroy it.
    advice: Restore the backup into the new container.
  container-managed:
    meaning: >-
      Swarm, Kubernetes, Nomad, ECS or a systemd service looks after the container, and would answer a stop by starting
      another or removing it.
  dependency-down:
    meaning: >-
      A container that this one [depends on](playbooks.md#containers-that-depend-on-others) is down. A start or restart
      did not help, or it was stopped on purpose.
  container-has-dependents:
    meaning: Other containers share this one's namespaces or volumes, or link to it.
  dependency-missing:
    meaning: A network or another container that this one needs is gone.
  image-missing:
    meaning: >-
      The replacement's image is not on the engine or, for a change of image, the container's own image is gone. Nothing
      is pulled unless you ask for it.
    advice: The playbook `recreate` pulls a new image if you set [`lifeboat_pull`](upgrading.md#to-a-new-image).
  bind-source-invalid:
    meaning: The source of a bind mount is missing, or has changed between file and directory.
  token-expired:
    meaning: The sandbox's token has expired, or will within 10 minutes.
  settings-differ:
    meaning: >-
      The engine made the replacement differently, or a setting [cannot be carried](settings.md). The reason is
      `gpu-lost` if the replacement cannot use a GPU that the original could.
  start-command-unsafe:
    meaning: >-
      A [keepalive](nemoclaw.md#keepalives) container is not in the standard shape, so its command is not rewritten.

agent:
  agent-supervisor-absent:
    meaning: NemoClaw's supervisor, or on v1 the agent, is proven not to run.
  agent-unhealthy:
    meaning: The health check fails, or did not keep passing.
    advice: After a rollback, the end of the replacement's log is in the file that the error's own hint names.
  agent-refused:
    meaning: >-
      NemoClaw refused, for the `error.reason` that [its page](nemoclaw.md#the-agent) lists. No heavier repair is tried.
  agent-health-unknown:
    meaning: >-
      The health check gave no usable answer, and nothing is repaired on that evidence. With the reason `not-ready`,
      OpenClaw runs and its `/readyz` still refuses.
  keepalive-would-lose-agent:
    meaning: A restart or restore would end an agent that nothing starts again.
  port-ownership-conflict:
    meaning: Another program listens on the port. The message names it, and it is left running.
  forward-state-unavailable:
    meaning: OpenShell's list of forwards cannot be read.
    advice: Its output says why.
  forward-failed:
    meaning: The forward did not start, or nothing answers through it.
    advice: Or read `forward-PORT.log` beside the [journal](formats.md#the-journal).
  forward-unsupported:
    meaning: A forward was asked for on a plain container.
  inference-unavailable:
    meaning: The agent runs and is reachable, but its route to the model does not answer. Nothing is repaired.

state:
  state-path-invalid:
    meaning: >-
      A state path is missing, goes through a symlink, or is or contains a tmpfs. Or the backup lacks a path in `only`.
    advice: In the last case, correct `only`.
  acl-unknown:
    meaning: >-
      A recreate or restore was refused, since its copy was made with [no view of
      ACLs](state.md#what-the-engine-does-not-tell) and could widen access to the files that the message names.
    advice: Set those ACLs again afterwards.
  outside-changes-refused:
    meaning: Files have changed outside the state paths, and `outside_changes` is `refuse`.
  backup-incomplete:
    meaning: >-
      With the reason `unproven`, files were rewritten during each [live copy](state.md#a-live-copy), and the backup is
      kept. With `deployment`, it lacks [NemoClaw v1's own state](openshell-0.1.md#its-state-directory-and-gateway).
      Otherwise the engine's archive was malformed or lacked a file that exists, or NemoClaw did not finish the backup
      that is to be restored.
    advice: >-
      For `unproven`, set `consistency: cold`, `excludes` or `allow_unproven` instead.
  backup-command-failed:
    meaning: >-
      `before_backup` or `after_backup` failed or did not end in time, and the reason says which. Its output is not
      shown, since it can hold secrets.
    advice: After a failed `after_backup`, check that the workload is not left frozen.
  backup-cleanup-failed:
    meaning: A partial backup cannot be removed.
  backup-not-found:
    meaning: The store has no such backup of this sandbox.
    advice: The playbook `backups` [does so too](restoring.md#choosing-a-backup). Check `store`, `restic` and the user.
  backup-corrupt:
    meaning: A file of the backup is missing or fails its checksum. The message names it.
  backup-identity-mismatch:
    meaning: The backup is of another sandbox, or from another host.
  backup-ambiguous:
    meaning: >-
      Several other hosts have a backup that fits. With the reason `wiped`, the latest backup is of a wiped state and
      would change nothing.
  backup-redacted:
    meaning: The backup is an export, from which credentials were removed.
  database-damaged:
    meaning: A database in the backup fails SQLite's integrity check. A restore does not refuse it.
  restic-missing:
    meaning: >-
      `restic` is set, and the program is not [installed](hosts.md).
  restic-failed:
    meaning: >-
      restic failed, and a backup that was made stays in the store. `error.reason` may be `no-repository`,
      `wrong-password`, `locked`, `stalled`, `key-removed` or `mismatched-keys`.
    advice: For a new repository, set `restic.init`.
  backup-in-use:
    meaning: Unfinished work needs the backup.
  store-unsafe:
    meaning: A directory of the store is a symlink or a file.
  restore-conflict:
    meaning: >-
      The restore would write into a read-only mount, a symlink or a volume in use, the container's
      [layout](state.md#another-layout) does not fit, or a configuration cannot be merged. With the reason
      `host-mount-differs`, a [bind mount](state.md#bind-mounts) differs and you have not named it.
    advice: >-
      Name a bind mount that differs in `paths` or `excludes`.
  restore-mismatch:
    meaning: What was read back is not what was saved, or someone started the container in the middle of a restore.

transaction:
  format-unsupported:
    meaning: A newer release wrote the journal or backup, or its format was never released. Nothing is touched.
  journal-corrupt:
    meaning: The journal cannot be parsed. Nothing is touched.
  transaction-unknown:
    meaning: No open transaction has that ID.
  transaction-ended:
    meaning: The transaction has already ended the other way.
  transaction-abandoned:
    meaning: A run was interrupted, and its work is unfinished.
  approval-required:
    meaning: A transaction was abandoned while your check before the commit was still to come.
    advice: The command is [below](#after-a-check-that-never-ended).
  original-ran-since-save:
    meaning: Someone started the original after it was saved, so the transaction was rolled back.
  replacement-started-early:
    meaning: Someone started the replacement too soon, so it was saved and discarded.
  rollback-failed:
    meaning: A transaction failed, and undoing it failed too.
    advice: The steps are [below](#after-a-failed-rollback).

report:
  host-offline:
    meaning: The host did not answer. `msg` has ssh's own words, which tell a refused key from a sleeping laptop.
    advice: Run again when it is back.
  host-lost:
    meaning: Contact was lost in the middle of the work. The host finishes or undoes the step alone.
    advice: Run `recover` when it is back.
  host-unprepared:
    meaning: The host lacks Python, or a way to become the owner.
    advice: Run [`host`](hosts.md). If Ansible chose a Python that does not run, set `ansible_python_interpreter`.
  task-failed:
    meaning: A task failed that is not one of the collection's modules, or a variable is wrong.
    advice: Read the failed task in the run's output.
  result-unreadable:
    meaning: What the host returned makes no sense.
    advice: Run again with `-v`, and read that host's results.
  rollout-halted:
    meaning: The work on this sandbox was not begun, since the rollout halted or something else failed on its host.
    advice: Fix that, or raise the [budget](fleets.md#the-rollout).
  backup-missing:
    meaning: >-
      [`lifeboat_max_backup_age`](monitoring.md#are-the-backups-working) is set, and the sandbox has no good backup.
    advice: Run `backup`, with `lifeboat_backup_schedule`.
  backup-too-old:
    meaning: The sandbox's last good backup was up to date longer ago than `lifeboat_max_backup_age`.
    advice: Run `backup`, and find out why the timer did not.
  report-missing:
    meaning: >-
      [Collecting](reports.md#merging) found no report on the host.
    advice: Run [`watch`](watch.md).
  report-stale:
    meaning: The host's report is more than a day old.
    advice: Read `journalctl --user -u 'lifeboat-*'`, and run `watch`.
  report-unreadable:
    meaning: The host's report is damaged, or is about other hosts.
    advice: Run `status`.

findings:
  unregistered:
    meaning: The sandbox is on a NemoClaw gateway but not in the registry, so its agent is not looked after.
    advice: Check `nemoclaw_dir`, or give the sandbox a [profile](nemoclaw.md#profiles).
  record-missing:
    meaning: The gateway does not have the sandbox.
    advice: Follow the advice for `sandbox-record-missing`.
  container-missing:
    meaning: The engine has no container for the sandbox.
    advice: Check `docker_host`. If the container is gone, [restore](restoring.md#after-a-host-is-lost) it.
  deployment-unknown:
    meaning: A NemoClaw v1 deployment was ignored, since this user has neither its state directory nor v1.
    advice: If it is yours, name the directory in `deployment_dirs`.
  gateway-unknown:
    meaning: A container of this user reports to a gateway that this user's CLI does not know.
    advice: Add that gateway to `openshell`.
  onboarding-unfinished:
    meaning: The registry only reserves the name.
    advice: Finish `nemoclaw onboard`.
  rehearsal:
    meaning: This is the idle sandbox of a rebuild that is under way, or was killed.
    advice: Unless a rebuild is under way, remove it with `openshell sandbox delete`.
  agent-unknown:
    meaning: No profile describes the sandbox's agent.
    advice: Give it a profile.
  manifest-unread:
    meaning: The installed manifest cannot be read, so a built-in one is used.
    advice: Fix what the message names.
  shields-timer-lost:
    meaning: The Shields are down, and a reboot has ended the timer that would put them up.
    advice: Run `nemoclaw NAME shields up`.
  backup-not-good:
    meaning: The last backup [is not good](backups.md#which-backup-is-good). The message names the last one that is.
    advice: Fix what the message names, and back the sandbox up again.
  backup-failing:
    meaning: The last backup failed, for the cause in the message. In a report, the sandbox needs an operator.
  upload-failing:
    meaning: The last attempt to send to restic failed. In a report, the sandbox needs an operator.
    advice: See also `restic-failed`.
  drill-failing:
    meaning: >-
      The last [drill](backups.md#listing-backups) of the newest backup failed, or the timer found a damaged backup. In
      a report, the sandbox needs an operator.
  backup-timer-failing:
    meaning: The last run of the backup timer failed. In a report, the host needs an operator.
  backup-timer-stopped:
    meaning: The backup timer is installed and is not running. In a report, the host needs an operator.
  state-shrunk:
    meaning: The state [shrank suddenly](backups.md#a-sudden-shrink), and the backup from before is held.
    advice: Restore that backup, or remove it.
