---
galaxy_info:
  author: The lifeboat.recovery authors
  description: Diagnose sandboxes and apply the lightest repair that works
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
dependencies: []
