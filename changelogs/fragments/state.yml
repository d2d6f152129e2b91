---
breaking_changes:
  - A plain container's writable bind mounts are saved by default, except sockets, devices, system directories and the store.
    To do without one, such as a large media directory, name it in ``excludes``.
  - sandbox_restore - a saved bind mount that differs from the backup fails the restore before the stop. Name it in ``paths`` or
    ``only`` to have it put back, or in ``excludes`` to leave it alone. One that the backup's own ``paths`` named is now put
    back, where it was left alone with a warning. To keep that, name it in the restore's ``excludes``.
  - A live backup that finds no moment at which its files rest is ``unproven``. It names them under
    ``not_carried.one_moment``. Leave them out with ``excludes``, or use ``consistency=cold``.
  - A recreate copies what ``excludes`` matches into the replacement. To be rid of such files, delete them in the container.
  - A recreate by ``sandbox_recover`` carries the changes outside ``paths`` too. To drop them, set ``outside_changes=ignore``.
  - A replacement keeps a host name that the engine generated. A workload that takes its host name for its container's ID
    must read the ID elsewhere, or be given its container's name.
  - A recreate onto another image is refused if the engine no longer has the old one. Load or pull it first.
bugfixes:
  - A recreate or restore onto another image no longer puts back the old image's files of which only the owner or mode had changed.
  - Process ID files and lock files are not put back, since they kept the workload from starting.
  - A restore and a recreate sync what they wrote before they record it as done.
  - A restore makes a volume that has been added over saved files equal to the backup, and fills a volume or directory that was a bind
    mount. It is refused if a mount has moved, or if the data lies under another container's generated host name.
  - A recreate works when ``paths`` names a directory inside a volume.
  - On Podman, a backup no longer fails after the workload has written in ``/run``.
  - Backups made under ``dockerd --userns-remap`` can be restored, those of release 1.0.0 too.
  - A name in ``/`` that is not UTF-8 is saved, and a file whose name begins like a compressed file, such as ``BZh``, is restored.
  - A live backup no longer fails when a directory goes while the engine lists the container's changes.
  - A lock on another SQLite database of the host no longer makes the copy of an idle one ``unproven``.
minor_changes:
  - sandbox_recreate, sandbox_recover - ``left_out`` lists the changes outside ``paths`` and the tmpfs mounts that a replacement did not get.
