---
namespace: lifeboat
name: recovery
version: 1.1.0
readme: README.md
authors:
  - The lifeboat.recovery authors
description: Bring broken NemoClaw and OpenShell agent sandboxes, and plain containers, back without losing their state
license:
  - GPL-3.0-or-later
tags:
  - infrastructure
  - docker
  - backup
  - recovery
  - openshell
  - nemoclaw
repository: ""
build_ignore:
  - ".*"
  - "*.env"
  - "*.tar.gz"
  - "*__pycache__"
  - benchmarks
  - changelogs/.plugin-cache.yaml
  - changelogs/fragments
  - dev
  - execution-environment.yml
  - local.yml
  - molecule
  - pyproject.toml
  - requirements-*.txt
  - tests
  - tools
