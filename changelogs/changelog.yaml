---
ancestor: null
releases:
  1.0.0:
    changes:
      release_summary: The first release. It diagnoses, repairs, backs up, restores
        and recreates OpenShell sandboxes and plain containers, on one host or a fleet.
        A playbook that is written against this release works in every later one,
        and every later release opens its backups (format 2) and journals (format 3).
    release_date: '2026-12-29'
