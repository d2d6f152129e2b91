"""What a new user gets wrong, and what they are told."""

import pytest
from support.containers.plain import docker, inspect


def test_a_misspelt_variable_ends_the_run_before_any_change(lifeboat, box):
    box.run()
    docker("kill", name := lifeboat.options.pop("name"))
    run = lifeboat.playbook("recover", lifeboat_names=name, lifeboat_allow_recreat=False)
    assert run.returncode == 2, run.stdout
    assert "did you mean lifeboat_allow_recreate?" in run.stdout, run.stdout
    assert not inspect(name)["State"]["Running"]


def test_a_wrong_variable_is_reported_in_its_own_words(lifeboat):
    del lifeboat.options["name"]
    run = lifeboat.playbook("recreate")
    assert "needs_operator: Name the sandboxes in lifeboat_names" in run.stdout, run.stdout
    assert "next: Correct the variable" in run.stdout


def test_a_time_with_no_backup_is_told_what_times_there_are(lifeboat, box):
    pin = box.run()
    made = lifeboat.ok("sandbox_backup")["backup"]["created"]
    hint = lifeboat.fails("backup-not-found", "sandbox_restore", container_id=pin, before="3d")["error"]["hint"]
    assert f"oldest is from {made}" in hint


@pytest.mark.parametrize(
    ("playbook", "setting"), [("recover", "lifeboat_names={}, b"), ("restore", "lifeboat_before=2026-12-30 23:59")]
)
def test_a_value_that_ansible_cuts_at_a_blank_is_refused(lifeboat, box, playbook, setting):
    docker("kill", box.run())
    name = lifeboat.options.pop("name")
    run = lifeboat.playbook(playbook, "-e", f"lifeboat_names={name}", "-e", setting.format(name))
    assert run.returncode == 2, run.stdout
    assert f"{setting.partition('=')[0]}=... has a blank" in run.stdout, run.stdout
    assert not inspect(name)["State"]["Running"]


def test_the_report_does_not_take_every_host_for_a_pattern_that_is_undefined(lifeboat):
    run = lifeboat.playbook("report", lifeboat_hosts="{{ no_such_variable }}")
    assert run.returncode != 0, run.stdout
    assert "no_such_variable" in run.stdout, run.stdout
