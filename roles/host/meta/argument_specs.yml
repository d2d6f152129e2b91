---
argument_specs:
  main:
    short_description: Get a bare Ubuntu, Debian or RHEL-family host ready for the other roles
    version_added: 1.0.0
    description:
      - It installs what is missing of Python, the Docker SDK, and what becoming a sandbox's owner needs.
      - It installs no container engine. A play for a host without Python needs C(gather_facts=false).
    options:
      lifeboat_host_sdk:
        description:
          - Where the Docker SDK comes from. V(private) is a copy from pip in C(/opt/lifeboat/sdk).
          - V(auto) keeps any that works. Otherwise it takes the distribution's if that is new enough.
        type: str
        choices: [auto, distribution, private]
        default: auto
      lifeboat_host_pull:
        description: Whether to install git and ansible-core 2.16 or later too, which the role C(watch) needs.
        type: bool
        default: false
      lifeboat_host_restic:
        description:
          - Whether to install restic 0.14 or later too, which the option C(restic) needs.
          - A host that lacks it is refused unless it runs Debian 12, Ubuntu 24.04 or a later release of either.
        type: bool
        default: false
      lifeboat_host_apprise:
        version_added: 1.1.0
        description: Whether to install Apprise, with which the watch and the backup timer send alerts.
        type: bool
        default: false
