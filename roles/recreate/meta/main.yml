---
galaxy_info:
  author: The lifeboat.recovery authors
  description: Replace containers step by step, with room for your own checks
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
dependencies: []
