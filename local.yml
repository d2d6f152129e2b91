---
# What ansible-pull runs by default. docs/watch.md has the command.
- name: Have this machine heal itself, from the repository and the ref that were pulled
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Ask the checkout where it is from
      ansible.builtin.command:
        argv: "{{ ['git', '-C', playbook_dir] + item }}"
      loop:
        - [config, remote.origin.url]
        - [symbolic-ref, --short, HEAD]
        - [describe, --tags, --exact-match]
        - [rev-parse, HEAD]
      register: __lifeboat_checkout
      check_mode: false
      changed_when: false
      failed_when: false
      # The URL can hold a credential.
      no_log: true

    - name: Install the watch
      ansible.builtin.include_role:
        name: lifeboat.recovery.watch
      vars:
        __lifeboat_answers: "{{ __lifeboat_checkout.results | map(attribute='stdout') | list }}"
        lifeboat_watch_repository: "{{ __lifeboat_answers[0] }}"
        lifeboat_watch_ref: "{{ __lifeboat_answers[1:] | select | first | default('HEAD') }}"
