---
galaxy_info:
  author: The lifeboat.recovery authors
  description: Get a bare Ubuntu, Debian or RHEL-family host ready for the other roles
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
dependencies: []
