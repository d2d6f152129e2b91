---
lifeboat_sandboxes: null
lifeboat_names: null
lifeboat_container_labels: null
lifeboat_compose_project: null
lifeboat_users: []
lifeboat_options: {}
lifeboat_allow_revive: true
lifeboat_all: false
lifeboat_image: ""
lifeboat_force: false
lifeboat_before_stop: ""
lifeboat_before_commit: ""
lifeboat_allow_rebuild: false
lifeboat_pull: false
