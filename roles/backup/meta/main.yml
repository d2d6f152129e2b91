---
galaxy_info:
  author: The lifeboat.recovery authors
  description: Back up sandboxes now, or install a timer that does
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
dependencies: []
