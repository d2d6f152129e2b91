---
galaxy_info:
  author: The lifeboat.recovery authors
  description: Merge reports, then print, write and publish the result
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
dependencies: []
