---
major_changes:
  - Sandboxes of OpenShell 0.1 are diagnosed, repaired, backed up, restored and rebuilt, on Docker and Podman. This has run only
    against a stand-in.
  - NemoClaw v1 deployments are found, and their agents are checked and started again by a ``nemoclaw apply`` that replaces
    nothing. See ``deployment_dirs`` and ``deployment_environment_file``. This has run only against a stand-in.
  - A backup records how to create its OpenShell sandbox, so that ``create`` brings back one that is gone.
minor_changes:
  - sandbox_info, sandbox_recover and reports give each sandbox's ``workspace``.
breaking_changes:
  - Sandboxes are found in every workspace. To work in ``default`` alone, set ``workspace`` to it. For a watch or a backup timer
    to find the others, run its playbook again.
  - On OpenShell 0.1, a sandbox in the phase Completed counts as finished, and ``recover`` leaves it alone. To have it started
    again, give it a ``health`` check.
