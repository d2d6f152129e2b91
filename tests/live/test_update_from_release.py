"""A watch that release 1.0.0 has installed updates itself to this tree. It needs the repository's history."""

import subprocess

import pytest
from support.collection import CHECKOUT
from support.containers.plain import docker, inspect
from support.hosts.watched import Repository, workstation

RELEASE = "76c610e"


@pytest.mark.needs_root(or_a_login=True)
@pytest.mark.packed
def test_a_watch_of_the_release_updates_itself_and_keeps_healing(lifeboat, box, tmp_path):
    (released := tmp_path / "released/ansible_collections/lifeboat/recovery").mkdir(parents=True)
    archive = subprocess.check_output(["git", "-C", CHECKOUT, "archive", RELEASE])
    subprocess.run(["tar", "-xC", released], input=archive, check=True)
    lifeboat.env["ANSIBLE_COLLECTIONS_PATH"] = str(tmp_path / "released")
    repository = Repository(tmp_path / "repository")
    box.run()
    with workstation(tmp_path, lifeboat) as station:
        station.install(
            lifeboat_watch_repository=repository.url,
            lifeboat_options={"health": {"settle": 0}},
            lifeboat_watch_backoff={"delay": 0},
        )
        programs = []
        for _run in range(2):
            programs.append((station.directory / "watch.pyz").read_bytes())
            docker("kill", box.name)
            host = station.heal()
            assert (host["outcome"], host["notes"]) == ("repaired", []), station.said
            assert inspect(box.name)["State"]["Running"]
        assert [b"monitoring/alerts.py" in program for program in programs] == [False, True]
        assert f"healing from commit {repository.first[:12]}" in station.said
