---
- name: Verify
  hosts: all
  gather_facts: false
  tasks:
    - name: Ask the agent for its memory, through the forward
      ansible.builtin.uri:
        url: http://127.0.0.1:{{ port }}/memory/a.md
        use_proxy: false
        return_content: true
      register: answer

    - name: Ask OpenShell
      ansible.builtin.command:
        argv: "{{ openshell + ['sandbox', 'list', '-o', 'json'] }}"
      environment: "{{ gateway_env }}"
      changed_when: false
      register: listed

    - name: List the containers
      ansible.builtin.command:
        argv: [docker, ps, -aq, --no-trunc, "--filter=label=openshell.ai/sandbox-name={{ lifeboat_sandboxes[0].name }}"]
      changed_when: false
      register: containers

    - name: Check that the sandbox is Ready in one new container, and remembers
      ansible.builtin.assert:
        that:
          - answer.content | trim == memory
          - listed.stdout | from_json | map(attribute='phase') | list == ['Ready']
          - containers.stdout_lines | length == 1
          - containers.stdout != old_id
