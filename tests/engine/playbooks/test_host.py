"""The playbook `host`. The tests can reach no package source, so they cover its plans and the private SDK."""

import json
import re
import shutil
import subprocess
import venv

import ansible
import pytest
import yaml
from support.collection import CHECKOUT, Lifeboat
from support.containers.plain import Box
from support.controller import Controller, suggested_playbook, table
from support.hosts.accounts import copy_sdk
from support.hosts.namespaces import Namespaces
from support.scenes import install

RELEASES = {
    "debian11": 'ID=debian\nVERSION_ID="11"\nPRETTY_NAME="Debian 11"',
    "debian12": 'ID=debian\nVERSION_ID="12"',
    "debian13": 'ID=debian\nVERSION_ID="13"',
    "ubuntu20": 'ID=ubuntu\nID_LIKE=debian\nVERSION_ID="20.04"\nPRETTY_NAME="Ubuntu 20.04"',
    "ubuntu22": 'ID=ubuntu\nID_LIKE=debian\nVERSION_ID="22.04"',
    "ubuntu24": 'ID=ubuntu\nID_LIKE=debian\nVERSION_ID="24.04"',
    "mint": 'ID=linuxmint\nID_LIKE="ubuntu debian"\nVERSION_ID="22"',
    "el8": 'ID=rhel\nID_LIKE=fedora\nVERSION_ID="8.10"\nPLATFORM_ID=platform:el8',
    "el9": 'ID=rocky\nID_LIKE="rhel centos fedora"\nVERSION_ID="9.4"\nPLATFORM_ID=platform:el9',
    "el10": 'ID=almalinux\nID_LIKE="rhel centos fedora"\nVERSION_ID="10.0"\nPLATFORM_ID=platform:el10',
    "alpine": "ID=alpine\nVERSION_ID=3.20.0\nPRETTY_NAME='Alpine {{ 7*7 }}'",
}
PRIVATE_SDK, PRIVATE_ANSIBLE = "the Docker SDK in /opt/lifeboat/sdk", "ansible-core in /opt/lifeboat/ansible"
BASICS = "acl, sudo, git, ca-certificates"
PACKAGED_SDK = "python3-docker, python3-yaml"
PLANS = {
    "debian12": [f"python3, {BASICS}, python3-venv", PRIVATE_ANSIBLE, PACKAGED_SDK],
    "debian13": [f"python3, {BASICS}, ansible-core, python3-jmespath", PACKAGED_SDK],
    "ubuntu22": [f"python3, {BASICS}, python3-venv", PRIVATE_ANSIBLE, PACKAGED_SDK],
    "ubuntu24": [f"python3, {BASICS}, ansible-core, python3-jmespath", PACKAGED_SDK],
    "mint": [f"python3, {BASICS}, python3-venv", PRIVATE_ANSIBLE, PRIVATE_SDK],
    "el8": [f"python3.12, {BASICS}", PRIVATE_ANSIBLE, PRIVATE_SDK],
    "el9": [f"python3, {BASICS}, python3.12", PRIVATE_ANSIBLE, PRIVATE_SDK],
    "el10": [f"python3, {BASICS}, ansible-core, python3-jmespath", PRIVATE_SDK],
}
REFUSALS = {
    "alpine": "Alpine {{ 7*7 }} is not Debian 11",
    "ubuntu20": "Ubuntu 20.04 is not Debian 11",
    "debian11": "Debian 11 has no Python that ansible-core 2.16 runs on",
}

EVERY_RUN = ["debian12", "ubuntu24", "el9", "alpine"]


@pytest.fixture
def bare_hosts(name, plain_image, tmp_path):
    """Make an inventory of containers that have a shell and a release's name, and nothing else."""

    def make(releases):
        for release in releases:
            box = Box(f"{name}-{release}", plain_image)
            box.run()
            box.sh(f"cat > /etc/os-release <<'END'\n{RELEASES[release]}\nEND")
        # Ansible's last two arguments to ssh are the host and the command.
        (ssh := tmp_path / "ssh").write_text(f'#!/bin/sh\nshift $(($# - 2))\nexec docker exec "{name}-$1" sh -c "$2"\n')
        ssh.chmod(0o755)
        return {"inventory": ",".join(releases) + ",", "ansible_ssh_executable": ssh, "ansible_ssh_args": ""}

    yield make
    Box(name, plain_image).remove()


@pytest.mark.parametrize(
    "releases",
    [
        EVERY_RUN,
        pytest.param([key for key in RELEASES if key not in EVERY_RUN], marks=pytest.mark.full_size),
    ],
)
def test_check_mode_plans_for_a_host_without_python_or_says_why_not(bare_hosts, releases):
    run = Lifeboat().playbook("host", "--check", lifeboat_host_pull=True, **bare_hosts(releases))
    for release in releases:
        plan = re.findall(rf'changed: \[{release}\] => {{\s+"msg": "Would install (.*)"', run.stdout)
        failure = "".join(re.findall(rf"fatal: \[{release}\].*", run.stdout))
        assert plan == PLANS.get(release, []), run.stdout
        assert REFUSALS[release] in failure if release in REFUSALS else not failure, run.stdout


def test_the_command_that_a_report_suggests_for_a_host_without_python_would_install_it(bare_hosts, tmp_path):
    variables = {name: str(value) for name, value in bare_hosts(["debian12"]).items() if name != "inventory"}
    controller = Controller(tmp_path)
    controller.file("hosts.yml", {"all": {"hosts": {"debian12": {**variables, "ansible_pipelining": True}}}})
    found = table(controller.run("ansible-playbook", "lifeboat.recovery.status", "-i", "hosts.yml", status=2))
    assert "[host-unprepared]" in found
    assert "Would install python3" in controller.run(*suggested_playbook(found), "--check").stdout


def test_restic_and_apprise_are_planned_where_new_enough_ones_are_packaged_and_missing(bare_hosts, name):
    hosts = bare_hosts(["debian12", "debian13", "ubuntu22", "el9"])
    for release, version in {"debian13": "0.18.0", "ubuntu22": "0.12.1", "el9": "0.14.0"}.items():
        install(f"{name}-{release}", "/usr/bin/restic", f"echo restic {version} compiled with go")
    run = Lifeboat().playbook("host", "--check", lifeboat_host_restic=True, lifeboat_host_apprise=True, **hosts)
    planned = re.findall(r'changed: \[(\w+)\] => {\s+"msg": "Would install .*restic', run.stdout)
    assert planned == ["debian12"], run.stdout
    assert sorted(re.findall(r"fatal: \[(\w+)\]", run.stdout)) == ["el9", "ubuntu22"], run.stdout
    assert len(re.findall(r'changed: \[debian1[23]\] => {\s+"msg": "Would install .*apprise', run.stdout)) == 2
    assert "is not known to package Apprise" in run.stdout
    assert "is not known to package restic 0.14 or later" in run.stdout


@pytest.mark.needs_root
def test_the_role_and_the_modules_find_a_private_sdk_from_a_python_that_has_none(
    lifeboat, proxy, box, tmp_path, request
):
    inside = Namespaces()
    request.addfinalizer(inside.close)
    inside.sh(
        'cd "$1"; mkdir upper work; mount -t overlay none -o lowerdir=/opt,upperdir=upper,workdir=work /opt;'
        "rm -rf /opt/lifeboat",
        tmp_path,
    )
    venv.create(tmp_path / "bare", symlinks=True)
    python = [*inside.enter, str(tmp_path / "bare/bin/python")]
    # Ansible itself, as a module's payload would bring it.
    (payload := tmp_path / "payload").mkdir()
    (payload / "ansible").symlink_to(ansible.__path__[0])
    lifeboat.python, lifeboat.env["PYTHONPATH"] = python, f"{payload}:{lifeboat.env['PYTHONPATH']}"

    def role_finds_one():
        return json.loads(subprocess.check_output([*python, CHECKOUT / "roles/host/files/find_sdk.py"]))["auto"]

    box.run()
    assert "lifeboat.recovery.host" in lifeboat.fails("sdk-missing", "sandbox_info")["error"]["hint"]
    assert not role_finds_one()
    copy_sdk(tmp_path / "sdk")
    shutil.copytree(yaml.__path__[0], tmp_path / "sdk/yaml")
    inside.sh('mkdir /opt/lifeboat; cp -r "$1" /opt/lifeboat', tmp_path / "sdk")
    assert lifeboat.ok("sandbox_info")["sandboxes"][0]["healthy"]
    assert role_finds_one()
