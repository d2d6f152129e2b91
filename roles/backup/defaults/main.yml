---
lifeboat_sandboxes: null
lifeboat_names: null
lifeboat_container_labels: null
lifeboat_compose_project: null
lifeboat_users: []
lifeboat_options: {}
lifeboat_allow_revive: true
lifeboat_label: ""
lifeboat_backup_schedule: ""
lifeboat_backup_jitter: 900
lifeboat_backup_check_every: 7d
lifeboat_backup_check_start: false
lifeboat_backup_environment: {}
lifeboat_notify: []
lifeboat_backup_ping_url: ""
