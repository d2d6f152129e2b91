---
- name: Check that the container holds the note as it was backed up
  ansible.builtin.shell:
    cmd: set -o pipefail; docker cp {{ (container ~ ':' ~ note) | quote }} - | tar --extract --to-stdout
    executable: bash
  changed_when: false
  register: copied
  failed_when: copied.stdout != memory
