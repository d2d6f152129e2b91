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
plugin_routing:
  modules:
    sandbox:
      action_plugin: lifeboat.recovery._prepacked
    sandbox_backup:
      action_plugin: lifeboat.recovery._prepacked
    sandbox_backup_info:
      action_plugin: lifeboat.recovery._prepacked
    sandbox_drill:
      action_plugin: lifeboat.recovery._prepacked
    sandbox_export:
      action_plugin: lifeboat.recovery._prepacked
    sandbox_forward:
      action_plugin: lifeboat.recovery._prepacked
    sandbox_info:
      action_plugin: lifeboat.recovery._prepacked
    sandbox_recover:
      action_plugin: lifeboat.recovery._prepacked
    sandbox_recreate:
      action_plugin: lifeboat.recovery._prepacked
    sandbox_restore:
      action_plugin: lifeboat.recovery._prepacked
