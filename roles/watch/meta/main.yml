---
galaxy_info:
  author: The lifeboat.recovery authors
  description: Install systemd units that heal sandboxes unattended
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
dependencies: []
