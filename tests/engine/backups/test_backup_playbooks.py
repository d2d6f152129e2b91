"""The playbooks `backup` and `restore`, the role `backup`, and its timer."""

import json
import shutil
from pathlib import Path

import pytest
from support.collection import forget, journal_folders
from support.containers.plain import Box, shell
from support.hosts.watched import verify, workstation
from support.receiver import receiving
from support.scenes import AT_ONCE, MEMORY, MEMORY_FILE, lose_agent, remember, succeeded
from support.storage.backups import SANDBOX, listed, remember_and_save, rot
from support.storage.quick_restic import quick_repository
from support.waiting import wait_until

TIMER, SERVICE = "lifeboat-backup.timer", "lifeboat-backup.service"


@pytest.fixture
def play(lifeboat, box, tmp_path):
    box.run()
    options = {key: value for key, value in lifeboat.options.items() if key != "name"}
    player = type(lifeboat)(**options, health=AT_ONCE, **SANDBOX)
    shared = {"lifeboat_names": [box.name], "lifeboat_report_dir": tmp_path}
    return lambda *arguments, **variables: player.playbook(*arguments, **{**shared, **variables})


def reported(directory):
    (host,) = json.loads((directory / "report.json").read_text())["hosts"]
    return host


def test_a_missing_sandbox_does_not_prevent_the_backup_of_another(play, lifeboat, box, tmp_path):
    run = play("backup", lifeboat_names=[f"{box.name}-absent", box.name], lifeboat_label="first")
    assert run.returncode == 2
    assert "sandbox-not-found" in run.stdout
    assert listed(lifeboat, "label") == ["first"]
    assert succeeded(play("backup"))["changed"] == 0
    assert reported(tmp_path)["outcome"] == "healthy"


def test_a_restore_takes_the_label_that_the_backup_was_given(play, lifeboat, box):
    box.sh("echo labelled > /sandbox/a.md")
    lifeboat.ok("sandbox_backup", label="first", **SANDBOX)
    remember_and_save(lifeboat, box, "latest")
    succeeded(play("restore", lifeboat_label="first"))
    assert box.sh("cat /sandbox/a.md") == "labelled"


def test_a_backup_named_by_an_undefined_variable_is_not_the_latest(play, lifeboat, box):
    remember_and_save(lifeboat, box, "saved")
    box.sh("echo newer > /sandbox/a.md")
    run = play("restore", lifeboat_backup_id="{{ misspelt }}")
    assert run.returncode == 2
    assert "misspelt" in run.stdout
    assert box.sh("cat /sandbox/a.md") == "newer"


def test_the_role_publishes_its_backups(play, lifeboat, box, tmp_path):
    note = {"ansible.builtin.copy": {"content": "{{ lifeboat_backups | to_json }}", "dest": str(tmp_path / "seen")}}
    own = [{"hosts": "all", "gather_facts": False, "roles": ["lifeboat.recovery.backup"], "tasks": [note]}]
    (tmp_path / "own.yml").write_text(json.dumps(own))
    succeeded(play(tmp_path / "own.yml", lifeboat_sandboxes=[{"name": box.name, "consistency": "cold"}]))
    (seen,) = json.loads((tmp_path / "seen").read_text())
    assert seen["name"] == box.name
    assert [seen["id"]] == listed(lifeboat)
    assert seen["consistency"] == "cold"


def test_a_restore_of_one_file_is_previewed_made_and_undone(play, lifeboat, box):
    box.sh("echo old > /sandbox/b.md")
    remember_and_save(lifeboat, box, "old")
    box.sh("echo new | tee /sandbox/a.md /sandbox/b.md")
    assert play("restore", lifeboat_names=None).returncode, "it was not told which sandbox"
    choice = {"lifeboat_only": "/sandbox/a.md", "lifeboat_before": "2999-01-01"}
    preview = play("restore", "--check", "--diff", **choice)
    assert succeeded(preview)["changed"] == 1
    assert "/sandbox/a.md" in preview.stdout
    assert box.sh("cat /sandbox/?.md").split() == ["new", "new"]
    done = play("restore", **choice)
    assert succeeded(done)["changed"] == 1
    assert box.sh("cat /sandbox/?.md").split() == ["old", "new"]
    safety = listed(lifeboat)[0]
    assert safety in done.stdout
    succeeded(play("restore", lifeboat_backup_id=safety))
    assert box.sh("cat /sandbox/?.md").split() == ["new", "new"]


def test_a_deleted_sandbox_is_made_again_and_gets_its_memory_back(nemo, running, gateway, agent_image):
    name = nemo.options.pop("name")
    nemo.options["health"] = AT_ONCE
    remember(running.containers()[0])
    succeeded(nemo.playbook("backup", lifeboat_names=name))
    gateway.delete_sandbox(name)
    new = gateway.create_sandbox(name, agent_image, started=True)
    refused = nemo.playbook("restore", lifeboat_names=name)
    assert refused.returncode == 2, refused.stdout
    assert "allow_other_identity" in refused.stdout, refused.stdout
    succeeded(nemo.playbook("restore", lifeboat_names=name, lifeboat_allow_other_identity=True))
    assert shell(new.containers()[0], f"cat {MEMORY_FILE}") == MEMORY


@pytest.mark.august
def test_a_sandbox_that_needs_a_repair_is_saved_and_not_repaired(nemo, sandbox, tmp_path):
    lose_agent(sandbox)
    before, name = sandbox.containers(), nemo.options.pop("name")
    run = nemo.playbook("backup", lifeboat_names=name)
    succeeded(run)
    assert len(listed(nemo, name=name)) == 1
    assert sandbox.containers() == before
    assert "lifeboat.recovery.recover" in run.stdout


@pytest.mark.needs_root(or_a_login=True)
def test_sandboxes_are_put_on_the_timer_and_taken_off_by_name(lifeboat, box, store, tmp_path):
    boxes = [Box(f"{box.name}-{letter}", box.image) for letter in "abcd"]
    names = [each.name for each in boxes]
    with workstation(tmp_path, lifeboat) as station:
        own = [{"hosts": "all", "gather_facts": False, "roles": ["lifeboat.recovery.backup"]}]
        (tmp_path / "own.yml").write_text(json.dumps(own))

        def schedule(when, chosen, **variables):
            given = {"lifeboat_backup_schedule": when, "lifeboat_names": chosen, "lifeboat_options": SANDBOX}
            succeeded(lifeboat.playbook(tmp_path / "own.yml", **given, **variables))

        def saved_by_a_run():
            shutil.rmtree(store, ignore_errors=True)
            station.manager.systemctl("start", SERVICE)
            return sorted(directory.name for directory in store.iterdir())

        try:
            for each in boxes:
                each.run("--network=none")
            schedule("yearly", names[:3], lifeboat_backup_environment=station.variables["lifeboat_watch_environment"])
            schedule("yearly", names[3:])
            assert saved_by_a_run() == names
            schedule("never", names[:1])
            # An entry of the inventory is not among the containers of a project.
            project = {"lifeboat_compose_project": "other", "lifeboat_sandboxes": [{"name": names[1]}]}
            succeeded(lifeboat.playbook(tmp_path / "own.yml", lifeboat_backup_schedule="never", **project))
            assert saved_by_a_run() == names[1:]
        finally:
            for name in names:
                forget(name)


@pytest.mark.needs_root(or_a_login=True)
def test_the_timer_backs_up_by_itself_until_it_is_removed_and_alerts(lifeboat, box, store, tmp_path):
    box.run()
    repository = quick_repository(tmp_path)
    with workstation(tmp_path, lifeboat) as station, receiving() as receiver:
        lifeboat.env["XDG_CONFIG_HOME"] = str(station.manager.units.parents[1])

        def findings():
            found = lifeboat.ok("sandbox_info", name=box.name, health=AT_ONCE)
            return [each["code"] for part in (found["host"], *found["sandboxes"]) for each in part["findings"]]

        variables = {
            "lifeboat_notify": receiver.url,
            "lifeboat_backup_ping_url": receiver.ping_url,
            "lifeboat_sandboxes": [
                {"name": box.name, "restic": {**repository.option, "init": False}, "keep": 1, **SANDBOX}
            ],
            "lifeboat_backup_environment": station.variables["lifeboat_watch_environment"],
            "lifeboat_backup_jitter": 0,
        }
        own = [{"hosts": "all", "gather_facts": False, "roles": ["lifeboat.recovery.backup"]}]
        (tmp_path / "own.yml").write_text(json.dumps(own))

        def schedule(when):
            return lifeboat.playbook(tmp_path / "own.yml", lifeboat_backup_schedule=when, **variables)

        assert "calendar event" in schedule("every night").stdout
        assert station.units == []
        succeeded(schedule("*:*:0/3"))
        verify(station.manager, *station.units)
        assert succeeded(schedule("*:*:0/3"))["changed"] == 0
        wait_until(lambda: "its state is in backup" in station.log, "the timer", seconds=120)
        station.manager.systemctl("stop", TIMER)
        station.finish(SERVICE)
        box.sh("echo memory > /sandbox/a.md")
        station.manager.systemctl("start", SERVICE)
        assert repository.backup_ids() == listed(lifeboat, name=box.name), station.log
        assert station.log.count("send-backup") == 2
        assert station.log.count("has passed a drill") == 1

        assert (receiver.take(), findings()) == ([], ["backup-timer-stopped"])

        pings, unmounted = receiver.pings, repository.directory.rename(tmp_path / "unmounted")
        for _run in range(2):
            station.manager.systemctl("start", SERVICE, check=False)
        (alert,) = receiver.take()
        assert ("[restic-failed]" in alert["message"], receiver.pings) == (True, pings)
        succeeded(schedule("yearly"))
        assert findings() == ["backup-timer-failing", "upload-failing"]
        unmounted.rename(repository.directory)
        station.manager.systemctl("start", SERVICE)
        assert ([alert["type"] for alert in receiver.take()], receiver.pings, findings()) == (
            ["success"],
            pings + 1,
            [],
        )
        assert receiver.secret not in station.log + "".join(unit.read_text() for unit in station.units)

        # The next check is not due, unless the record of the last one is gone.
        (saved,) = listed(lifeboat, "path", name=box.name)
        rot(Path(saved, "tree-1.tar"))
        (journal_folders(box.name)[0] / "last-check.json").unlink()
        station.manager.systemctl("start", SERVICE, check=False)
        assert station.finish(SERVICE) != 0, station.log
        assert f"damaged: {Path(saved).name}" in station.log
        assert listed(lifeboat, "verified", name=box.name, verify=True) == [True]

        box.remove()
        station.manager.systemctl("start", SERVICE, check=False)
        assert station.finish(SERVICE) != 0, station.log
        assert "no container" in station.log, station.log
        succeeded(schedule("never"))
        assert station.units == []
        assert len(listed(lifeboat, name=box.name)) == 1
