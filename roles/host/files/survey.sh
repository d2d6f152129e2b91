# shellcheck shell=sh
# Prints what kind of host this is and what it has. It needs no Python, and changes nothing.
PATH=$PATH:/usr/local/bin:/usr/bin:/bin
ID='' ID_LIKE='' VERSION_ID='' PLATFORM_ID='' PRETTY_NAME=$(uname -s)
[ ! -r /etc/os-release ] || . /etc/os-release

family=other release=${VERSION_ID:-999} # Debian's testing has no number.
case "$PLATFORM_ID $ID $ID_LIKE " in
  platform:el*) family=el release=${PLATFORM_ID#platform:el} ;;
  " debian "* | " ubuntu "*) family=$ID ;;
  *" debian "* | *" ubuntu "*) family=derivative ;;
esac

# Ansible makes its directories even to say its version.
ansible_version() { ANSIBLE_HOME=/tmp ANSIBLE_LOCAL_TEMP=/tmp LC_ALL=C.UTF-8 ansible-pull --version; }

has() {
  for python in python3 python3.12; do [ ! -x "/usr/bin/$python" ] || echo "$python"; done
  for program in sudo git; do ! command -v "$program" >/dev/null || echo "$program"; done
  ! command -v setfacl >/dev/null || echo acl
  ! /usr/bin/python3 -IBc 'import ensurepip' || echo venv
  ! /usr/bin/python3 -IBc 'import importlib.util, sys; sys.exit(not importlib.util.find_spec("apprise"))' || echo apprise
  if restic version | grep -Eq '^restic (0\.(1[4-9]|[2-9][0-9])|[1-9][0-9]*)\.'; then echo restic; fi
  if [ "$1" = pull ] && ansible_version | grep -Eq '\[core (2\.(1[6-9]|[2-9][0-9])|[3-9])\.'; then echo ansible; fi
}

printf '\nlifeboat-%s' "name=$PRETTY_NAME" "family=$family" "release=$release" "uid=$(id -u)" \
  "has=$(has "$1" </dev/null 2>/dev/null | tr '\n' ' ')"
echo
