---
# The first release that is supported, that can run ansible-core 2.16, and that packages a new enough SDK, Ansible or restic, or Apprise.
__lifeboat_host_minimum_releases:
  debian: {supported: "11", pull: "12", sdk: "12", ansible: "13", restic: "12", apprise: "12"}
  ubuntu: {supported: "22.04", pull: "22.04", sdk: "22.04", ansible: "24.04", restic: "24.04", apprise: "24.04"}
  el: {supported: "8", pull: "8", ansible: "10"}
  derivative: {supported: "0", pull: "0"}
__lifeboat_host_offers: >-
  {{ __lifeboat_host_minimum_releases.get(__lifeboat_host.family, {}) | dict2items
     | selectattr('value', 'version', __lifeboat_host.release, '<=') | map(attribute='key') | list }}

# A login can print other things too.
__lifeboat_host: >-
  {{ dict(__lifeboat_host_survey.stdout | regex_findall('(?m)^lifeboat-(\w+)=([^\r\n]*)')) }}
__lifeboat_host_has: "{{ __lifeboat_host.has.split() }}"
__lifeboat_host_is_el: "{{ __lifeboat_host.family == 'el' }}"

# Each is a package, and a program in /usr/bin.
__lifeboat_host_python: "{{ 'python3.12' if __lifeboat_host_is_el and __lifeboat_host.release == '8' else 'python3' }}"
__lifeboat_host_ansible_python: >-
  {{ 'python3.12' if __lifeboat_host_is_el and __lifeboat_host.release in ['8', '9'] else 'python3' }}
__lifeboat_host_venv_packages: "{{ [] if __lifeboat_host_is_el or 'venv' in __lifeboat_host_has else ['python3-venv'] }}"

__lifeboat_host_needs_ansible: "{{ lifeboat_host_pull | bool and 'ansible' not in __lifeboat_host_has }}"
__lifeboat_host_builds_ansible: "{{ __lifeboat_host_needs_ansible and 'ansible' not in __lifeboat_host_offers }}"
__lifeboat_host_needs_restic: "{{ lifeboat_host_restic | bool and 'restic' not in __lifeboat_host_has }}"
__lifeboat_host_needs_apprise: "{{ lifeboat_host_apprise | bool and 'apprise' not in __lifeboat_host_has }}"
__lifeboat_host_basics: >-
  {{ ([__lifeboat_host_python, 'acl']
      + (['sudo'] if ansible_become_method | default('sudo') is search('sudo$') else [])
      + (['git', 'ca-certificates'] if lifeboat_host_pull | bool and 'git' not in __lifeboat_host_has else [])
      + (['restic'] if __lifeboat_host_needs_restic else [])
      + (['apprise'] if __lifeboat_host_needs_apprise else [])
      + ([__lifeboat_host_ansible_python] + __lifeboat_host_venv_packages if __lifeboat_host_builds_ansible
         else ['ansible-core', 'python3-jmespath'] if __lifeboat_host_needs_ansible else []))
     | unique | reject('in', __lifeboat_host_has) | list }}

__lifeboat_host_package_commands:
  # One broken source fails an update, though the others may have all that is needed.
  apt: >-
    apt-get update --quiet; DEBIAN_FRONTEND=noninteractive
    apt-get install --quiet --yes --no-remove --no-install-recommends --option DPkg::Lock::Timeout=300
  dnf: dnf install --assumeyes --setopt=install_weak_deps=False
