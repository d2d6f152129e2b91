---
galaxy_info:
  author: The lifeboat.recovery authors
  description: Give up on a host that falls asleep in the middle of a task
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
dependencies: []
