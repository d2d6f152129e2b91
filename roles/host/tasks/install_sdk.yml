---
- name: Install the SDK, or what builds it
  ansible.builtin.include_tasks: packages.yml
  vars:
    __lifeboat_host_packages: >-
      {{ ['python3-docker', 'python3-pyyaml' if __lifeboat_host_is_el else 'python3-yaml']
         if __lifeboat_host_sdk_is_packaged
         else __lifeboat_host_venv_packages | reject('in', __lifeboat_host_basics) | list }}
  when: __lifeboat_host_packages | length > 0

# Built with the host's oldest usable Python, so that it also works under any newer one.
- name: Install the SDK privately
  ansible.builtin.include_tasks: change.yml
  vars:
    __lifeboat_host_what: the Docker SDK in /opt/lifeboat/sdk
    __lifeboat_host_script: "{{ lookup('ansible.builtin.file', 'build_sdk.sh') }}"
    __lifeboat_host_argument: /usr/bin/{{ __lifeboat_host_python }}
  when: not __lifeboat_host_sdk_is_packaged

- name: Check the SDK
  when: __lifeboat_host_changed is not skipped
  block:
    - name: Look for the SDK again
      ansible.builtin.command:
        argv: ["{{ ansible_facts.python.executable }}", -IBc, "{{ lookup('ansible.builtin.file', 'find_sdk.py') }}"]
      become: false
      changed_when: false
      register: __lifeboat_host_sdk_after

    - name: Check that modules can use it
      ansible.builtin.fail:
        msg: >-
          The Docker SDK was installed, but {{ ansible_facts.python.executable }} cannot use it.
          Set ansible_python_interpreter to /usr/bin/{{ __lifeboat_host_python }}{{
          ', or lifeboat_host_sdk to private' if __lifeboat_host_sdk_is_packaged else '' }}.
      when: not (__lifeboat_host_sdk_after.stdout | from_json)[lifeboat_host_sdk]
