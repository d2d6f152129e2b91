"""What `status` knows of backups: when they last worked, and that they fail."""

import json
import shutil
import time

from support.collection import journal_folders
from support.containers.plain import docker
from support.receiver import receiving
from support.scenes import AT_ONCE, only, succeeded
from support.storage.backups import SANDBOX, backdate, remember_and_save, rot
from support.storage.quick_restic import quick_repository

LONG_AGO = "2020-01-01T00:00:00Z"


def seen(lifeboat):
    found = only(lifeboat.ok("sandbox_info", health=AT_ONCE))
    return found["backups"], [finding["code"] for finding in found["findings"]]


def saved_on(lifeboat, box, day, **options):
    """Make a backup that was saved, and last checked, on that day."""
    backup_id = backdate(remember_and_save(lifeboat, box, "old", **options), day)
    record = journal_folders(box.name)[0] / "last-backup.json"
    record.write_text(json.dumps({**json.loads(record.read_text()), "succeeded": f"{day}T00:00:00Z"}))
    return backup_id


def test_an_unchanged_state_counts_as_checked_while_its_backup_is_the_good_one(lifeboat, box, store):
    box.run()
    assert seen(lifeboat) == (dict.fromkeys(("checked", "saved", "sent", "drilled")), [])
    old = saved_on(lifeboat, box, "2020-01-01", label="first")
    assert (seen(lifeboat)[0]["checked"], seen(lifeboat)[0]["saved"]) == (LONG_AGO, LONG_AGO)
    # Neither of these looks at the state for good.
    lifeboat.ok("sandbox_backup", label="first", **SANDBOX)
    lifeboat.ok("sandbox_backup", check=True, **SANDBOX)
    assert seen(lifeboat)[0]["checked"] == LONG_AGO

    assert lifeboat.ok("sandbox_backup", **SANDBOX)["backup"]["id"] == old
    backups, _findings = seen(lifeboat)
    assert backups["checked"] > backups["saved"] == LONG_AGO

    shutil.rmtree(remember_and_save(lifeboat, box, "new")["path"])
    assert seen(lifeboat)[0]["checked"] == LONG_AGO
    remember_and_save(lifeboat, box, "sick", health={"command": ["false"]})
    assert seen(lifeboat)[0]["checked"] == LONG_AGO


def test_a_failed_backup_upload_or_drill_is_a_finding_until_one_succeeds(lifeboat, box, tmp_path):
    box.run()
    repository = quick_repository(tmp_path)
    broken = {**repository.option, "repository": str(tmp_path / "unmounted"), "init": False}
    lifeboat.fails("backup-command-failed", "sandbox_backup", before_backup=["false"], **SANDBOX)
    lifeboat.fails("invalid-input", "sandbox_backup", paths=["relative"])
    assert seen(lifeboat)[1] == ["backup-failing"]
    lifeboat.fails("restic-failed", "sandbox_backup", restic=broken, **SANDBOX)
    backups, findings = seen(lifeboat)
    assert (findings, bool(backups["saved"]), backups["sent"]) == (["upload-failing"], True, None)

    saved = remember_and_save(lifeboat, box, "memory", restic=repository.option)
    rot(next((tmp_path / saved["path"]).glob("tree-*.tar")))
    lifeboat.fails("backup-corrupt", "sandbox_drill")
    assert seen(lifeboat)[1] == ["drill-failing"]
    lifeboat.ok("sandbox_drill", restic=repository.option, from_restic=True)
    backups, findings = seen(lifeboat)
    assert (findings, all(backups.values())) == ([], True)

    for file in journal_folders(box.name)[0].glob("last-*.json"):
        file.write_text('{"succeeded": "soon"')
    assert seen(lifeboat)[0]["sent"] is None


def test_status_fails_for_an_old_backup_only_with_a_limit_and_alerts_once(lifeboat, box, tmp_path):
    box.run()
    saved_on(lifeboat, box, time.strftime("%Y-%m-%d", time.gmtime(time.time() - 4 * 86400)))
    name = lifeboat.options.pop("name")
    with receiving() as receiver:
        given = {"lifeboat_names": name, "lifeboat_report_dir": tmp_path, "lifeboat_metrics_dir": tmp_path}
        given.update(lifeboat_notify=receiver.url, lifeboat_ping_url=receiver.ping_url)
        run = lifeboat.playbook("status", "-v", lifeboat_max_backup_age="1d", **given)
        assert run.returncode == 2
        assert "backups: checked 4 days ago, saved 4 days ago, sent never, drilled never" in run.stdout
        assert "PLAY [Change" not in run.stdout
        assert json.loads((tmp_path / "report.json").read_text())["summary"]["needs_operator"]
        assert "backup-too-old" in receiver.take()[0]["message"]
        assert receiver.pings == 0
        assert receiver.secret not in run.stdout + "".join(file.read_text() for file in tmp_path.glob("*.*"))

        receiver.status = 500
        run = lifeboat.playbook("status", lifeboat_max_backup_age="1w", **given)
        succeeded(run)
        assert "the alert did not reach URL 1" in run.stdout
        assert receiver.pings == 1


def test_each_host_alerts_its_own_url_and_one_that_is_undefined_fails_nothing(lifeboat, box, tmp_path):
    box.run()
    docker("kill", box.name)
    with receiving() as first, receiving() as second:
        urls = {"one": first.url, "two": [second.url], "three": "{{ vault_that_was_not_loaded }}"}
        hosts = {host: {"ansible_connection": "local", "lifeboat_notify": url} for host, url in urls.items()}
        hosts["four"] = {"ansible_connection": "local"}
        (inventory := tmp_path / "hosts.json").write_text(json.dumps({"all": {"hosts": hosts}}))
        run = lifeboat.playbook("status", inventory=str(inventory), lifeboat_names=lifeboat.options.pop("name"))
        succeeded(run)
        assert [[alert["title"] for alert in each.take()] for each in (first, second)] == [
            [f"lifeboat: {box.name} on {host} is broken"] for host in ("one", "two")
        ]
        assert "no alert was sent" in run.stdout
