minor_changes:
  - What a plain container depends on is started before it is repaired, and the containers that share its namespaces are
    restarted after it.
  - A plain container whose check is silent for ``health.timeout`` is unhealthy, and the probe is killed.
  - A halted rollout of ``recover`` or ``start`` still starts the hosts that need no more than that.
breaking_changes:
  - A rollback no longer rewinds what a replacement with the same image and command wrote. To go back to the earlier
    files, restore the transaction's backup.
  - A container that swarm, Kubernetes, Nomad, ECS or a systemd service manages is no longer stopped, started or replaced,
    and fails with ``container-managed``. Use its manager, and take live backups.
  - A ``health.command`` that exits with status 126 or 127 could not run, and no longer leads to a repair. Have a check that
    fails exit with another status.
  - A recreate that did not fix a sandbox is not repeated by ``recover`` until something has changed. Run the playbook
    ``recreate`` with ``lifeboat_force`` to try again.
  - A plain container that exited with status 0 by itself, and has neither a check nor a policy that always restarts it, counts
    as ``stopped``. Give a service ``health``, or use the playbook ``start``.
  - With ``backoff``, as under the watch, a plain container that was stopped against its restart policy stays stopped. Run
    ``recover`` without it to start one.
  - A restore into a plain container that had crashed starts it. Stop it with the playbook ``stop`` first to keep it down.
  - A plain container that handles its stop signal, and sets no stop timeout, has ``timeout`` seconds to end in place of 10.
    Set ``--stop-timeout`` for another limit.
  - A ``health.http.path`` that may hold a credential is no longer put on the command line of ``wget`` in an OpenShell sandbox.
    Add ``curl`` to the image, or use ``health.command``.
bugfixes:
  - A working container whose health check calls a missing program is no longer restarted or recreated.
  - A healthy replacement is no longer rolled back because its health check has a long interval.
  - A container that something removes when it stops no longer loses its state to a cold backup, restart or recreate.
    The copy that is made for this before the stop makes those tasks longer, but not their outage.
  - A repair by one user no longer starts the empty replacement of another user's open recreate.
  - A value in ``-e`` that Ansible truncates at a space, such as ``lifeboat_names="a, b"``, is refused.
  - The playbook ``report`` fails for an undefined variable in ``lifeboat_hosts``, and no longer takes every host.
