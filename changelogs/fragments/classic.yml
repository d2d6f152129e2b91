---
minor_changes:
  - sandbox_restore - restore the backups that NemoClaw writes from v0.0.131, which are one archive of ``/sandbox``. The
    checksum is verified first, and the keys that NemoClaw took out are filled in from the sandbox.
  - From NemoClaw v0.0.131, the ``declared`` scope is all of ``/sandbox``, and no configuration is merged.
  - After a start, an OpenClaw that has no control helper is awaited at ``/readyz``.
  - A start warns if NemoClaw's registry still says that the sandbox is stopped.
bugfixes:
  - Records of Shields that an upgrade to NemoClaw v0.0.120 or later left behind no longer block a repair.
  - A lock of NemoClaw's from an earlier boot is taken back, also if it names another PID namespace, as after a restart of WSL.
  - A sandbox whose creation NemoClaw has not finished is left alone.
  - For a gateway that has no service, the advice is now ``nemoclaw NAME doctor --fix``.
