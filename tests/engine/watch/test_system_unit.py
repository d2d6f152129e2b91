"""What the role `watch` does as root, in a mount namespace where a script stands in for the system's manager."""

import base64
import json
import pwd
import sys

import pytest
from support.collection import Lifeboat
from support.hosts.namespaces import Namespaces

pytestmark = pytest.mark.needs_root

UID = pwd.getpwnam("nobody").pw_uid
UNIT = f"lifeboat-shutdown-{UID}.service"
MANAGER = """#!/bin/sh
for last; do :; done
case " $* " in
  *" is-active "*) exec test -e "/etc/active/$last";;
  *" start "*) touch "/etc/active/$last";;
  *" stop "*) rm "/etc/active/$last";;
  *" enable-linger "*) touch "/var/lib/systemd/linger/$last";;
esac
echo "$*" >> /etc/calls
"""


@pytest.fixture
def machine(tmp_path):
    (manager := tmp_path / "manager").write_text(MANAGER)
    manager.chmod(0o755)
    inside = Namespaces()
    try:
        script = """
            cd "$1"; mkdir upper work; mount -t overlay none -o lowerdir=/etc,upperdir=upper,workdir=work /etc
            for folder in /etc/systemd/system /var/lib/systemd; do mount -t tmpfs tmpfs $folder; done
            mkdir /etc/active /var/lib/systemd/linger
            for program in systemctl loginctl; do mount --bind manager "$(command -v $program)"; done
        """
        inside.sh(script, tmp_path)
        yield inside
    finally:
        inside.close()


def test_the_system_unit_is_installed_once_and_removed_without_stopping_a_sandbox(machine):
    variables = base64.b64encode(json.dumps({"lifeboat_watch_stop_timeout": 120}).encode()).decode()
    root = Lifeboat(step="system", owner="nobody", variables=variables)
    root.python = [*machine.enter, sys.executable]

    def run(state, **options):
        changed = root.ok("_watch", state=state, **options)["changed"]
        calls = machine.sh("touch /etc/calls; cat /etc/calls; rm /etc/calls").splitlines()
        return changed, calls, sorted(machine.sh("cd /etc/systemd/system; find -L . -type f -printf '%P\\n'").split())

    files = [f"docker.service.wants/{UNIT}", UNIT, f"multi-user.target.wants/{UNIT}"]
    starts = [f"--system start user@{UID}.service", f"--system start {UNIT}"]
    linger, reload = "--no-ask-password enable-linger -- nobody", "--system daemon-reload"
    assert run("present", check=True) == (True, [], [])
    assert run("present") == (True, [linger, reload, *starts], files)
    assert run("present") == (False, [], files)
    # The reload comes first, so that the stop finds no ExecStop.
    assert run("absent") == (True, [reload, f"--system stop {UNIT}"], [])
    assert run("absent") == (False, [], [])


@pytest.mark.parametrize(("owner", "file"), [("CORP\\ann", "CORP\\\\ann"), ("zoë", "zo\\303\\253")])
def test_linger_is_found_under_the_name_that_logind_gives_it(machine, owner, file):
    script = 'printf "%s:x:54321:54321::/:/bin/sh\\n" "$1" >>/etc/passwd; touch "/var/lib/systemd/linger/$2"'
    machine.sh(script, owner, file)
    variables = base64.b64encode(json.dumps({"lifeboat_watch_stop_timeout": 120}).encode()).decode()
    root = Lifeboat(step="system", owner=owner, variables=variables)
    root.python = [*machine.enter, sys.executable]

    assert f"enable-linger {owner}" not in root.ok("_watch", state="present", check=True)["actions"]
