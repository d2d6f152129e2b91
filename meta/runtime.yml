---
requires_ansible: ">=2.16.0"
action_groups:
  sandbox:
    - sandbox
    - sandbox_backup
    - sandbox_backup_info
    - sandbox_drill
    - sandbox_export
    - sandbox_forward
    - sandbox_info
    - sandbox_recover
    - sandbox_recreate
    - sandbox_restore
