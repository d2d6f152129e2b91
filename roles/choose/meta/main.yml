---
galaxy_info:
  author: The lifeboat.recovery authors
  description: Turn labels, or the name of a lost host, into the names of sandboxes
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
dependencies: []
