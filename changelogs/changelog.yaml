---
ancestor: null
releases:
  0.1.0:
    release_date: "2026-12-25"
    changes:
      release_summary: >-
        Backup, pinned recreate, pinned restore and forwards, for plain Docker containers
        and for sandboxes of OpenShell 0.0.105 to 0.0.110.
  0.2.0:
    release_date: "2026-12-25"
    changes:
      release_summary: >-
        NemoClaw sandboxes need no configuration, on every gateway and on OpenShell releases before and after
        0.0.105 to 0.0.110.
      minor_changes:
        - Add the ``start`` and ``stop`` playbooks.
        - Add the options ``profile``, ``forwarding`` and ``gateway_service`` to all modules.
        - sandbox_recover - start a gateway's service, and with ``allow_rebuild`` rebuild a sandbox whose Error is final.
        - sandbox_info - return evidence for each layer, and where the registry, OpenShell and the engine disagree.
        - sandbox_restore - add ``allow_other_identity``.
        - Changes are made under NemoClaw's lock, and respect its Shields.
        - Journals are written in format 2, which 0.1.0 refuses to touch.
      bugfixes:
        - Restores no longer fail with Docker SDK 5 beside requests 2.29 or later and urllib3 1.
        - A sandbox whose exec, MCP check or inference route fails is no longer called healthy.
        - A sandbox that ``nemoclaw stop`` stopped is no longer started by ``sandbox_recover``.
