---
- name: Survey the host
  ansible.builtin.raw: >-
    sh -c {{ lookup('ansible.builtin.file', 'survey.sh') | quote }} sh {{ 'pull' if lifeboat_host_pull | bool else 'push' }}
  become: false
  check_mode: false
  changed_when: false
  register: __lifeboat_host_survey

- name: Check that the host can be prepared
  ansible.builtin.fail:
    msg: "{{ __lifeboat_host_refusal }}"
  when: __lifeboat_host_refusal is truthy
  vars:
    __lifeboat_host_refusal: >-
      {% if 'supported' not in __lifeboat_host_offers -%}
      {{ __lifeboat_host.name }} is not Debian 11, Ubuntu 22.04, RHEL 8, a later release or a derivative of one.
      Install Python 3.9 or later, the Docker SDK 5 or later, and acl yourself; the other playbooks then work.
      {%- elif lifeboat_host_sdk == 'distribution' and __lifeboat_host.family == 'debian'
               and 'sdk' not in __lifeboat_host_offers -%}
      {{ __lifeboat_host.name }} packages a Docker SDK that is too old. Set lifeboat_host_sdk to private.
      {%- elif __lifeboat_host_needs_ansible and 'pull' not in __lifeboat_host_offers -%}
      {{ __lifeboat_host.name }} has no Python that ansible-core 2.16 runs on. Set lifeboat_host_pull to false.
      {%- elif __lifeboat_host_needs_restic and 'restic' not in __lifeboat_host_offers -%}
      {{ __lifeboat_host.name }} is not known to package restic 0.14 or later. Install it yourself, or set
      lifeboat_host_restic to false.
      {%- elif __lifeboat_host_needs_apprise and 'apprise' not in __lifeboat_host_offers -%}
      {{ __lifeboat_host.name }} is not known to package Apprise. Install it with pip for the Python that Ansible uses, or
      set lifeboat_host_apprise to false.
      {%- endif %}

# These come before Ansible chooses its interpreter, since they can bring it a newer one.
- name: Install the basics
  ansible.builtin.include_tasks: packages.yml
  vars:
    __lifeboat_host_packages: "{{ __lifeboat_host_basics }}"
  when: __lifeboat_host_basics | length > 0

- name: Install Ansible in a private environment
  ansible.builtin.include_tasks: change.yml
  vars:
    __lifeboat_host_what: ansible-core in /opt/lifeboat/ansible
    __lifeboat_host_script: "{{ lookup('ansible.builtin.file', 'build_ansible.sh') }}"
    __lifeboat_host_argument: /usr/bin/{{ __lifeboat_host_ansible_python }}
  when: __lifeboat_host_builds_ansible

- name: Provide the Docker SDK
  ansible.builtin.import_tasks: sdk.yml
  vars:
    # In check mode, a host that had no Python still has none to ask.
    __lifeboat_host_can_ask: >-
      {{ __lifeboat_host_python in __lifeboat_host_has or __lifeboat_host_changed is not skipped }}
