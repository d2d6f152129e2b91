"""The playbooks under Ansible's own rules of precedence and templating. No engine answers, and none has to."""

import getpass
import json
import re
import sys

import pytest
from ansible_collections.lifeboat.recovery.plugins.action._rollout import _new_id
from support.controller import Controller, suggested_playbook, table
from support.documents.reports import error, host, report, sandbox
from support.waiting import free_port


@pytest.fixture
def controller(tmp_path):
    return Controller(tmp_path)


@pytest.fixture
def play(controller):
    """Run a playbook with a host's variables as YAML, in which NOWHERE stands for a socket that does not exist."""

    def run(playbook, variables, *flags, status=0, others=None):
        own = {"ansible_connection": "local", "ansible_python_interpreter": sys.executable}
        controller.file("hosts.yml", {"all": {"hosts": {"desk": own, **(others or {})}}})
        text = variables.replace("NOWHERE", f"unix://{controller.folder}/no-engine")
        controller.file("group_vars/all.yml", {}).write_text(text)
        command = ("ansible-playbook", f"lifeboat.recovery.{playbook}", "-i", "hosts.yml", *flags)
        return controller.run(*command, status=status)

    return run


def problems(controller):
    (desk,) = controller.written()["hosts"]
    return json.dumps([desk["problems"], [each["error"] for each in desk["sandboxes"]]])


@pytest.mark.parametrize(
    "variables",
    [
        "lifeboat_sandboxes: [{name: '{{ misspelt }}'}]\nlifeboat_options: {docker_host: NOWHERE}",
        "lifeboat_names: '{{ misspelt }}'\nlifeboat_options: {docker_host: NOWHERE}",
        "lifeboat_options: {docker_host: NOWHERE, label: private, store: '{{ groups.misspelt }}'}",
    ],
    ids=["inside", "whole", "attribute"],
)
def test_an_undefined_variable_in_the_choice_of_sandboxes_fails_the_host(play, controller, variables):
    play("status", variables, status=2)
    assert "misspelt" in problems(controller)
    assert "private" not in problems(controller)


@pytest.mark.parametrize("playbook", ["stop", "backup", "host", "watch", "report"])
def test_an_undefined_variable_in_the_host_pattern_fails_the_playbook(play, controller, playbook):
    variables = "lifeboat_names: [notes]\nlifeboat_options: {docker_host: NOWHERE}"
    done = play(playbook, variables, "--check", "-e", '{"lifeboat_hosts": "{{ misspelt }}"}', status=4)
    assert "misspelt" in done.stdout + done.stderr
    assert "[desk]" not in done.stdout


@pytest.mark.packed
def test_escaped_braces_and_a_bare_date_reach_the_module(play, controller):
    controller.env["ANSIBLE_INJECT_INVOCATION"] = "1"
    variables = """
lifeboat_names: [notes]
lifeboat_options: {docker_host: NOWHERE, before: 2026-01-01, health: {command: ["{{ '{{' }} 7*7 }}"]}}
"""
    assert re.search(r'"command": \[\s*"\{\{ 7\*7 \}\}"', play("recover", variables, "-vvv", status=2).stdout)


@pytest.mark.sweep
@pytest.mark.parametrize("override", ["ansible_become: false", f"ansible_become_user: {getpass.getuser()}"])
def test_an_owners_task_fails_if_it_would_run_as_another_user(play, controller, override):
    variables = f"{override}\nlifeboat_users: [alice]\nlifeboat_options: {{docker_host: NOWHERE}}\n"
    play("status", variables, status=2)
    assert f"{override.partition(':')[0]} " in problems(controller)
    timer = play("backup", variables + "lifeboat_backup_schedule: daily", "--check", status=2)
    assert "would run as" in timer.stdout.partition("each owner's timer")[2].partition("PLAY")[0]
    assert "would run as" in play("watch", variables, "--check", status=2).stdout


def test_the_owner_who_connects_needs_no_become(play, controller):
    variables = f"lifeboat_users: [{getpass.getuser()}]\nlifeboat_options: {{docker_host: NOWHERE}}"
    play("status", f"ansible_become: false\n{variables}")
    assert "engine-unreachable" in problems(controller)


def test_an_offline_host_does_not_end_the_timers_play_under_any_errors_fatal(play, controller):
    controller.env["ANSIBLE_ANY_ERRORS_FATAL"] = "1"
    lid = {"ansible_host": "127.0.0.1", "ansible_port": free_port(), "lifeboat_backup_schedule": "daily"}
    variables = "lifeboat_names: [notes]\nlifeboat_options: {docker_host: NOWHERE}"
    play("backup", variables, "--check", "--limit", "lid", others={"lid": lid})
    assert [each["outcome"] for each in controller.written()["hosts"]] == ["offline"]


@pytest.mark.packed
def test_a_bare_date_in_a_variable_of_the_restore_is_accepted(play, controller):
    variables = "lifeboat_names: [notes]\nlifeboat_options: {docker_host: NOWHERE}\nlifeboat_before: 2026-01-01"
    play("restore", variables, "-e", "lifeboat_create=true", status=2)
    assert "engine-unreachable" in problems(controller)


def test_a_suggested_command_becomes_the_same_user_and_opens_the_same_vaults(controller):
    controller.file("in.json", report(host("a", sandbox("needs_operator", error=error("rebuild-required")))))
    secret = str(controller.file("secret", "word"))
    given = [
        ("--become-user", "alice"),
        ("--become-method", "su"),
        ("--become-password-file", secret),
        ("--connection-password-file", secret),
        ("--vault-id", f"lab@{secret}"),
    ]
    flags = (word for pair in given for word in pair)
    done = controller.run("ansible-playbook", "lifeboat.recovery.report", "-e", "lifeboat_reports=in.json", *flags)
    words = suggested_playbook(table(done))
    assert set(given) <= set(zip(words, words[1:]))


def test_jinja2_native_cannot_read_the_id_of_a_run_as_a_number():
    assert all(re.fullmatch("[a-f][0-9a-f]{11}", _new_id()) for _ in range(100))
