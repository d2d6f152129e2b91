---
lifeboat_sandboxes: null
lifeboat_names: null
lifeboat_users: []
lifeboat_options: {}
lifeboat_allow_revive: true
lifeboat_label: ""
lifeboat_backup_schedule: ""
lifeboat_backup_jitter: 900
lifeboat_backup_check_every: 7d
lifeboat_backup_check_start: false
lifeboat_backup_environment: {}
