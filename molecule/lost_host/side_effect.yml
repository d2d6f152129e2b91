---
- name: Lose the first host's container, volume, store and journals
  hosts: lost
  gather_facts: false
  vars:
    ansible_connection: local
  tasks:
    - name: Look at the state for the last time
      ansible.builtin.import_tasks: tasks/fingerprint.yml

    - name: Note what it was
      ansible.builtin.copy:
        content: "{{ fingerprint.stdout }}"
        dest: "{{ notes }}/fingerprint"
        mode: "0600"

    - name: Destroy it all
      ansible.builtin.shell: >-
        docker rm --force {{ container | quote }} && docker volume rm {{ container | quote }}
        && rm -r {{ lost_disk | quote }}/backups {{ lost_disk | quote }}/lifeboat
      changed_when: true

- name: Bring the agent back on the second host
  ansible.builtin.import_playbook: lifeboat.recovery.restore
  vars:
    lifeboat_hosts: heir
    lifeboat_create: true
    lifeboat_allow_other_identity: true
