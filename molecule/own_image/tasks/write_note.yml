---
- name: Write the note
  ansible.builtin.copy:
    content: "{{ text }}"
    dest: "{{ scratch }}/note"
    mode: "0644"

- name: Copy it in, which needs no program in the image
  ansible.builtin.command:
    argv: [docker, cp, "{{ scratch }}/note", "{{ container }}:{{ note }}"]
  changed_when: true
