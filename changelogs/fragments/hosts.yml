---
bugfixes:
  - On Docker 29.2 and later, a container with ``--gpus`` is not stopped while a stale CDI file would keep it from starting.
  - A device node that is gone, and a device that ``/etc/cdi`` defines twice, make a CDI file ``stale``, as they do for the engine.
  - A Station or Spark whose firmware does not say so is known by its GPU.
  - With the containerd image store, room for a writable layer is looked for on containerd's disk, and a file that vanishes
    while the engine measures a layer no longer fails a backup.
  - A bind source that Docker Desktop names by a path in its own machine no longer counts as missing.
  - On Docker 29.7 and later, a stop may take as long as the daemon's ``default-stop-timeout``.
  - Docker SDK 7.0 and older work with requests 2.32 and later. That pair was reported as an engine that is down.
  - OpenShell sandboxes can be reached from a Python that lacks ``os.memfd_create``, as conda's does.
  - A macOS target is refused before anything is changed.
