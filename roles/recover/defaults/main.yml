---
lifeboat_sandboxes: null
lifeboat_names: null
lifeboat_container_labels: null
lifeboat_compose_project: null
lifeboat_users: []
lifeboat_options: {}
lifeboat_allow_revive: true
lifeboat_allow_recreate: true
lifeboat_allow_rebuild: false
