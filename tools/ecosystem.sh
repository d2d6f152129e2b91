#!/usr/bin/env bash
# Builds the package from a clean copy of the tree, installs it, and runs the Ansible community's checks on it.
# `./dev ecosystem` provides the tools.
# shellcheck disable=SC2317 # The checks are called by name.
set -euo pipefail

say() { printf '\n== %s\n' "$*" >&2; }

known="contents sanity docs galaxy"
for check; do
  [[ " $known " = *" $check "* ]] || { echo "no check is named $check; there are: $known" >&2; exit 2; }
done
[ $# != 0 ] || set -- contents sanity docs galaxy

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export ANSIBLE_HOME=$work/home ANSIBLE_COLLECTIONS_PATH=$work/collections
installed=$work/collections/ansible_collections/lifeboat/recovery

build() {
  mkdir "$work/tree"
  git ls-files -z --cached --others --exclude-standard |
    tar --create --null --files-from - --ignore-failed-read | tar --extract --directory "$work/tree"
  if grep -qx 'repository: ""' galaxy.yml; then
    say "galaxy.yml names no repository, which Galaxy requires. Set it before you publish; this copy gets a placeholder"
    sed -i 's|^repository: ""|repository: https://example.org/lifeboat.recovery|' "$work/tree/galaxy.yml"
  fi
  ansible-galaxy collection build --output-path "$work" "$work/tree" >/dev/null
  package=$(echo "$work"/*.tar.gz)
  ansible-galaxy collection install --offline "$package" >/dev/null
  install -D --mode 644 tests/config.yml "$installed/tests/config.yml"
}

check_contents() {
  local files='(MANIFEST|FILES)\.json|(README|CHANGELOG)\.md|LICENSE|(bindep|requirements)\.txt'
  local directories='(changelogs|docs|meta|playbooks|plugins|roles)/.*\.(css|j2|js|json|md|png|py|sh|svg|ya?ml)'
  ! tar --list --file "$package" | grep -Evx "$files|$directories|.*/" | sed 's/^/stray: /' | grep .
}

# ansible-test keeps its tools in the home directory. This one is its own, and lasts as long as the environment.
sanity_home() {
  local home version
  home=$(python -c 'import sys; print(sys.prefix)')/sanity-home
  version=$(python -c 'from ansible_test._internal import host_configs as hosts, python_requirements as needs
print(needs.get_venv_packages(hosts.NativePythonConfig())["pip"])') || return
  install -D tools/bootstrap_pip.py "$home/.ansible/test/cache/get_pip_${version//./_}.py"
  # It passes none of pip's variables on, so the settings go in a file.
  mkdir -p "$home/.pip"
  { echo '[global]' && python -m pip config list | sed -nE "s/^(global|:env:)\.([^=]+)='(.*)'$/\2 = \3/p" |
    tac | sort --stable --unique --key 1,1; } | install --mode 600 /dev/stdin "$home/.pip/pip.conf"
  echo "$home"
}

check_sanity() {
  local python home options=()
  for python in python ${LIFEBOAT_OLDEST_PYTHON:+"$LIFEBOAT_OLDEST_PYTHON"}; do
    python=$("$python" -c 'import sys; print("%d.%d@%s" % (*sys.version_info[:2], sys.executable))') || return
    options+=(--target-python "$python")
  done
  home=$(sanity_home) || return
  cd "$installed" && HOME=$home ansible-test sanity --color no "${options[@]}" </dev/null
}

check_docs() {
  antsibull-docs lint-collection-docs --plugin-docs --validate-collection-refs all --skip-rstcheck "$installed"
}

# It ends with 0 after a warning, and even after an error in a plugin's documentation.
check_galaxy() {
  cd "$work" && python -m galaxy_importer.main "$package" </dev/null 2>&1 | tee importer.log &&
    ! grep -Eq '^(WARNING|ERROR)' importer.log
}

build
status=0
for check; do
  if ("check_$check"); then say "$check: passed"; else say "$check: FAILED"; status=1; fi
done
exit "$status"
