# shellcheck shell=sh
# Takes a Python. The links come last, so an interrupted run is repeated.
set -eu
umask 022
programs='ansible ansible-galaxy ansible-playbook ansible-pull'
for program in $programs; do
  link=/usr/local/bin/$program
  if [ -e "$link" ] && [ "$(readlink "$link")" != "/opt/lifeboat/ansible/bin/$program" ]; then
    echo "$link belongs to another Ansible. Upgrade that to ansible-core 2.16 or later, or remove it." >&2
    exit 1
  fi
done
"$1" -m venv --clear /opt/lifeboat/ansible
# With the SDK, since modules may run under Ansible's own Python.
/opt/lifeboat/ansible/bin/python -m pip install --quiet --no-input --no-cache-dir 'ansible-core>=2.16' jmespath 'docker>=7.1'
sync -f /opt/lifeboat
for program in $programs; do
  ln -sfn "/opt/lifeboat/ansible/bin/$program" "/usr/local/bin/$program"
done
sync /usr/local/bin
