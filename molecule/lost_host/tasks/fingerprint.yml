---
- name: Describe every file of the state
  ansible.builtin.command:
    argv:
      - docker
      - exec
      - "{{ container }}"
      - sh
      - -ec
      - find /sandbox | sort | xargs stat -c '%N %F %a %u %g %Y'; find /sandbox -type f | sort | xargs sha256sum
  changed_when: false
  register: fingerprint
