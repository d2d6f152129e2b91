---
- name: Make a container whose agent no restart can cure
  hosts: all
  gather_facts: false
  tasks:
    - name: Build the image
      ansible.builtin.command:
        argv:
          - "{{ ansible_playbook_python }}"
          - -c
          - import docker, sys, support.images as i; i.build_image(docker.from_env(version="auto").api, sys.argv[1])
          - "{{ image }}"
      environment: "{{ python_support }}"
      changed_when: true

    - name: Run it
      ansible.builtin.command:
        argv: [docker, run, --detach, --restart=always, --name, "{{ container }}", "{{ image }}"]
      changed_when: true

    - name: Give the agent a memory, and destroy the program that answers for it
      ansible.builtin.command:
        argv:
          - docker
          - exec
          - "{{ container }}"
          - sh
          - -c
          - echo "$0" > /sandbox/.openclaw/workspace/memory/a.md && rm /usr/local/bin/agent-answer
          - "{{ memory }}"
      changed_when: true
