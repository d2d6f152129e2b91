---
minor_changes:
  - The watch's script runs a playbook on its host, with the watch's settings, as ``lifeboat-watch play PLAYBOOK``. The
    commands in a unit's report use it, and so work where the collection is not installed.
bugfixes:
  - The watch no longer holds up the restart of a Docker that has crashed or hangs. To shorten the wait from at most 15 s to
    none, run the ``watch`` playbook once as a user who can become root.
  - The links of units, their removal, linger and the packages that the ``host`` role builds survive a power cut right after the run.
  - The watch starts a container with the policy ``unless-stopped`` that Docker 29 has ended after its own crash. It took that for a
    user's stop.
  - The watch and the backup timer are refused while the user's systemd manager lacks the group of the engine's socket. They were
    installed, and every run failed.
  - At boot the watch waits for NVIDIA's CDI file, and does not leave the sandbox down until its next run.
  - A forward outlives the unit that started it in a system container whose host has cgroup v1.
  - A rebuild no longer fails because Docker was upgraded since the sandbox was created, and masks other paths by default.
  - The GPU guard sees ``--gpus`` on Podman 6, and a CDI file that Docker has rejected.
  - On Docker 29.7.2 and later, a relative symlink out of a volume is restored under a read-only root too.
