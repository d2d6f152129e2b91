---
# Root may have no sudo yet, and needs none.
- name: Install it
  ansible.builtin.raw: sh -c {{ __lifeboat_host_script | quote }} sh {{ __lifeboat_host_argument | quote }} </dev/null
  become: "{{ __lifeboat_host.uid != '0' }}"
  become_user: root
  changed_when: true
  register: __lifeboat_host_changed

- name: Show the change
  ansible.builtin.debug:
    msg: "{{ 'Would install' if __lifeboat_host_changed is skipped else 'Installed' }} {{ __lifeboat_host_what }}"
  changed_when: __lifeboat_host_changed is skipped
