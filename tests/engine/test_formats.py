"""Backups and journals that a release wrote must open in every later one. The samples never change."""

import hashlib
import json
import math
import shutil

import pytest
from support.collection import CHECKOUT, JOURNALS, journal_folders
from support.plain import docker, tree

SAMPLES = sorted((CHECKOUT / "tests/samples").glob("format-*"))


@pytest.fixture
def name():
    """The name that the samples were made under."""
    yield "lifeboat-sample"
    for folder in journal_folders("lifeboat-sample"):
        shutil.rmtree(folder)


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.name)
def test_a_released_journal_settles_and_a_released_backup_restores(lifeboat, box, proxy, store, sample):
    # The engine passes for the one that the samples came from.
    proxy.on(
        "GET /info",
        lambda call: call.answer(200, DockerRootDir="/var/lib/docker", ServerVersion="20.10"),
        times=math.inf,
    )
    shutil.copytree(sample / "backups", store)
    (written,) = sample.glob("sandboxes/*/journal.json")
    transaction = json.loads(written.read_text())["transaction"]
    old = box.run()
    docker("stop", old)
    docker("rename", old, f"{box.name}-lifeboat-{transaction['id']}-old")
    new = docker("create", "--name", box.name, box.image)
    journal = written.read_text().replace(transaction["old_id"], old).replace(transaction["new_id"], new)
    (JOURNALS / written.parent.name).mkdir(parents=True)
    (JOURNALS / written.parent.name / written.name).write_text(journal.replace(transaction["store"], str(store)))

    assert lifeboat.ok("sandbox_recover").verbs == ["settle", "roll-back"]
    assert box.outline() == ([old], old, "running", {"Name": "unless-stopped", "MaximumRetryCount": 0})

    (backup,) = lifeboat.ok("sandbox_backup_info", verify=True)["backups"]
    assert (backup["verified"], backup["outside_changes"]) == (True, ["/etc/app.conf", "/etc/motd"])
    lifeboat.ok("sandbox_restore", container_id=old, health={"settle": 0})
    assert tree(old, "/sandbox") == {
        "sandbox": (b"5", 0o755, 998, 998, ""),
        "sandbox/a.md": (b"0", 0o640, 998, 5, hashlib.sha256(b"memory\n").hexdigest()),
        "sandbox/link": (b"2", 0o777, 0, 0, "a.md"),
    }
