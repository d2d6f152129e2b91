---
all:
  hosts:
    workstation:
      ansible_connection: local
      ansible_python_interpreter: "{{ ansible_playbook_python }}"
  vars:
    scenario_folder: "{{ lookup('ansible.builtin.env', 'MOLECULE_EPHEMERAL_DIRECTORY') }}"
    # Named after the checkout, so that two checkouts can share an engine.
    container: "lifeboat-molecule-{{ (scenario_folder | hash('sha256'))[:8] }}"
    image: "lifeboat-test:{{ container }}"
    memory: The spare key is under the blue pot.
    python_support:
      PYTHONPATH: "{{ inventory_dir }}/../../../tests"
    lifeboat_sandboxes:
      - name: "{{ container }}"
        store: "{{ scenario_folder }}/backups"
        paths: [/sandbox]
        timeout: 3
        health:
          command: [wget, -q, -O, /dev/null, "http://127.0.0.1:18789/health"]
          settle: 1
