"""The playbook `backups`."""

import re
import shutil
import stat
from pathlib import Path

import pytest
from support.collection import Lifeboat
from support.containers.plain import inspect
from support.scenes import AT_ONCE, only
from support.storage.backups import listed, remember_and_save, rewrite_manifest, rot
from support.storage.quick_restic import quick_repository


@pytest.fixture
def repository(lifeboat, tmp_path):
    repository = quick_repository(tmp_path)
    lifeboat.options["restic"] = repository.option
    return repository


@pytest.fixture
def play(lifeboat, repository):
    player = Lifeboat({"ANSIBLE_STDOUT_CALLBACK": "lifeboat.recovery.table"}, **lifeboat.options)
    del player.options["name"]

    def play(status=0, **variables):
        run = player.playbook("backups", **{f"lifeboat_{name}": value for name, value in variables.items()})
        assert run.returncode == status, run.stdout
        return run.stdout

    return play


def test_backups_are_listed_with_no_names_verified_and_removed(play, lifeboat, box, repository):
    box.run()
    gone = remember_and_save(lifeboat, box, "old", restic=None, label="first")
    rewrite_manifest(gone["path"], host="lost-desk")
    here = remember_and_save(lifeboat, box, "new")
    shutil.rmtree(gone["path"])
    rows = {row[-1]: row[:-1] for row in (re.split(r"\s\s+", line) for line in play().splitlines()[1:])}
    assert rows[gone["id"]] == [
        *("lost-desk", box.name, gone["created"][:16].replace("T", " "), "regular", "first"),
        *(rows[gone["id"]][5], box.image, "live", "restic"),
    ]
    assert (len(rows), rows[here["id"]][-1]) == (2, "store, restic")

    rot(Path(here["path"], "tree-1.tar"))
    assert re.search(rf"{here['id']}\n +failed: .*\[backup-corrupt\]", play(2, action="verify"))
    assert [each["code"] for each in only(lifeboat.ok("sandbox_info", health=AT_ONCE))["findings"]] == ["drill-failing"]
    assert "needs lifeboat_names" in play(2, action="remove", sandboxes=[{"name": box.name}], backup_id=here["id"])
    assert "removed" in play(action="remove", names=box.name, backup_id="first", source_host="lost-desk")
    assert listed(lifeboat) == repository.backup_ids() == [here["id"]]


def test_a_file_is_listed_and_fetched_and_a_backup_drilled_while_the_sandbox_runs(play, lifeboat, box, tmp_path):
    box.run()
    box.sh("printf 'top\\0secret' > '/sandbox/my {{ notes }}'")
    shutil.rmtree(remember_and_save(lifeboat, box, "memory")["path"])
    before = inspect(box.name)["State"]["StartedAt"]
    assert re.search(r"-rw-r--r-- +0:0 +7 +/sandbox/a.md", play(action="files", names=box.name, path="/sandbox/"))
    assert "has no regular file" in play(2, action="fetch", names=box.name, path="/sandbox", fetch_dir=tmp_path / "got")
    said = play(
        action="fetch", names=box.name, path={"__ansible_unsafe": "/sandbox/my {{ notes }}"}, fetch_dir=tmp_path / "got"
    )
    fetched = Path(re.search("fetched to (.*)", said)[1])
    assert (fetched.name, fetched.read_bytes()) == ("my {{ notes }}", b"top\0secret")
    assert stat.S_IMODE((tmp_path / "got/localhost").stat().st_mode) == 0o700
    assert list(Path("/var/tmp").glob(f"lifeboat-fetch-*/{box.name}*")) == []
    drilled = play(2, action="drill", names=f"{box.name},never-saved")
    assert drilled.splitlines()[2:] == ["    restored", "never-saved has no backup to drill"]
    assert inspect(box.name)["State"]["StartedAt"] == before
