# shellcheck shell=sh
# Takes a Python. The copy appears atomically, and every user can read it.
set -eu
umask 022
mkdir -p /opt/lifeboat
TMPDIR=$(mktemp -d /opt/lifeboat/.building.XXXXXX)
export TMPDIR
trap 'rm -rf "$TMPDIR"' EXIT
"$1" -m venv "$TMPDIR/pip"
"$TMPDIR/pip/bin/python" -m pip install --quiet --no-input --no-cache-dir --target "$TMPDIR/sdk" 'docker>=7.1' PyYAML
# Otherwise a power cut could leave it in place with empty files.
sync -f /opt/lifeboat
rm -rf /opt/lifeboat/sdk
mv "$TMPDIR/sdk" /opt/lifeboat/sdk
sync /opt/lifeboat
