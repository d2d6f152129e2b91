---
# For ansible-builder 3, after `ansible-galaxy collection build`. docs/fleets.md has the commands.
version: 3
images:
  base_image:
    # Tag any image of the RHEL family, release 9.4 or later, with this name.
    name: lifeboat-base:latest
dependencies:
  python_interpreter:
    package_system: python3.12
    python_path: /usr/bin/python3.12
  ansible_core:
    package_pip: ansible-core>=2.16
  ansible_runner:
    package_pip: ansible-runner
  galaxy:
    collections:
      - name: collection/lifeboat-recovery-1.1.0.tar.gz
        type: file
additional_build_files:
  - src: lifeboat-recovery-1.1.0.tar.gz
    dest: collection
