---
ancestor: null
releases:
  0.1.0:
    release_date: "2026-12-25"
    changes:
      release_summary: >-
        Backup, pinned recreate, pinned restore and forwards, for plain Docker containers
        and for sandboxes of OpenShell 0.0.105 to 0.0.110.
