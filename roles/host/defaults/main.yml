---
lifeboat_host_sdk: auto
lifeboat_host_pull: false
lifeboat_host_restic: false
lifeboat_host_apprise: false
