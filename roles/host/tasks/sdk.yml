---
- name: Find the Python that modules run under
  when: __lifeboat_host_can_ask
  block:
    - name: Gather facts about Python
      ansible.builtin.setup:
        gather_subset: ["!all", "!min", python]
      become: false
  rescue:
    # Ansible takes the newest name on the path, which can be a version manager's shim that runs nothing.
    - name: Explain how to choose another Python
      ansible.builtin.fail:
        msg: >-
          No module runs under the Python that Ansible chose, as shown above.
          Set ansible_python_interpreter to /usr/bin/{{ __lifeboat_host_python }}.

- name: Check that it is new enough
  ansible.builtin.fail:
    msg: >-
      Ansible runs modules under {{ ansible_facts.python.executable }}, which is older than Python 3.9.
      Set ansible_python_interpreter to a newer one.
  when: __lifeboat_host_can_ask and ansible_facts.python.version_info[:2] < [3, 9]

- name: Look for the SDK
  ansible.builtin.command:
    argv: ["{{ ansible_facts.python.executable }}", -IBc, "{{ lookup('ansible.builtin.file', 'find_sdk.py') }}"]
  become: false
  check_mode: false
  changed_when: false
  when: __lifeboat_host_can_ask
  register: __lifeboat_host_sdk_before

- name: Install the SDK
  ansible.builtin.include_tasks: install_sdk.yml
  when: not __lifeboat_host_sdks[lifeboat_host_sdk] | default(false)
  vars:
    __lifeboat_host_sdks: "{{ __lifeboat_host_sdk_before.stdout | default('{}') | from_json }}"
    __lifeboat_host_sdk_is_packaged: >-
      {{ lifeboat_host_sdk == 'distribution'
         or (lifeboat_host_sdk == 'auto' and 'sdk' in __lifeboat_host_offers
             and __lifeboat_host_sdks.package_would_serve | default(true)) }}
