"""What a new user gets wrong, and what they are told."""

import pytest
from support.plain import docker, inspect


@pytest.mark.long
def test_a_misspelt_variable_ends_the_run_before_any_change(lifeboat, box):
    box.run("--network=none")
    docker("kill", name := lifeboat.options.pop("name"))
    run = lifeboat.playbook("recover", lifeboat_names=name, lifeboat_allow_recreat=False)
    assert (run.returncode, "did you mean lifeboat_allow_recreate?" in run.stdout) == (2, True), run.stdout
    assert not inspect(name)["State"]["Running"]


@pytest.mark.long
def test_a_wrong_variable_is_reported_in_its_own_words(lifeboat):
    del lifeboat.options["name"]
    run = lifeboat.playbook("recreate")
    assert "needs_operator: Name the sandboxes in lifeboat_names" in run.stdout, run.stdout
    assert "next: Correct the variable" in run.stdout


def test_a_time_with_no_backup_is_told_what_times_there_are(lifeboat, box):
    pin = box.run("--network=none")
    made = lifeboat.ok("sandbox_backup")["backup"]["created"]
    hint = lifeboat.fails("backup-not-found", "sandbox_restore", container_id=pin, before="3d")["error"]["hint"]
    assert f"oldest is from {made}" in hint
