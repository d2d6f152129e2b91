---
- name: Remove what the scenario made
  hosts: all
  gather_facts: false
  tasks:
    - name: List its containers
      ansible.builtin.command:
        argv: [docker, ps, --all, --quiet, --filter, "label=lifeboat.test={{ image }}"]
      changed_when: false
      register: containers

    - name: Remove them
      ansible.builtin.command:
        argv: "{{ ['docker', 'rm', '--force'] + containers.stdout_lines }}"
      when: containers.stdout_lines | length > 0
      changed_when: true

    - name: Remove its image
      ansible.builtin.command:
        argv: [docker, image, rm, "{{ image }}"]
      register: removal
      changed_when: removal.rc == 0
      failed_when: removal.rc != 0 and 'No such image' not in removal.stderr

    - name: Remove its backups
      ansible.builtin.file:
        path: "{{ lifeboat_sandboxes[0].store }}"
        state: absent

    - name: Remove its journal
      ansible.builtin.command:
        argv:
          - "{{ ansible_playbook_python }}"
          - -c
          - import sys, support.collection as c; c.forget(sys.argv[1])
          - "{{ container }}"
      environment: "{{ python_support }}"
      changed_when: true
