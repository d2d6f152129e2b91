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
        - [rev-parse, HEAD]
      register: __lifeboat_checkout
      check_mode: false
      changed_when: false
      failed_when: false
      # The URL can hold a credential.
      no_log: true

    # A tag is pinned as its commit, since the checkout cannot tell which of several was asked for.
    - name: Follow that, unless the variables say otherwise
      ansible.builtin.set_fact:
        lifeboat_watch_repository: "{{ lifeboat_watch_repository | default(__lifeboat_answers[0]) }}"
        lifeboat_watch_ref: "{{ lifeboat_watch_ref | default(__lifeboat_answers[1:] | select | first | default('HEAD')) }}"
      vars:
        __lifeboat_answers: "{{ __lifeboat_checkout.results | map(attribute='stdout') | list }}"
      no_log: true

    - name: See whether the modules can run here
      lifeboat.recovery.sandbox_info:
      register: __lifeboat_probe
      failed_when: false

    # Only then, since the role knows fewer systems than the modules run on.
    - name: Install the Docker SDK
      ansible.builtin.include_role:
        name: lifeboat.recovery.host
      when: __lifeboat_probe.error.code | default('') == 'sdk-missing'

    - name: Install the watch
      ansible.builtin.include_role:
        name: lifeboat.recovery.watch

    - name: Say what comes next
      ansible.builtin.debug:
        msg: Nothing has been repaired yet. To heal now, and not at the timer, run `systemctl --user start lifeboat-heal`.
      when: lifeboat_watch_state | default('present') == 'present'
