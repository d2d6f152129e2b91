---
# Not the modules apt and dnf: they need Python, and its bindings, which check mode could not install.
- name: Install packages
  ansible.builtin.import_tasks: change.yml
  vars:
    __lifeboat_host_what: "{{ __lifeboat_host_packages | join(', ') }}"
    __lifeboat_host_script: >-
      {{ __lifeboat_host_package_commands['dnf' if __lifeboat_host_is_el else 'apt'] }}
      {{ __lifeboat_host_packages | join(' ') }}
    __lifeboat_host_argument: ""
