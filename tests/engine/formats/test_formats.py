"""Backups and journals of earlier formats must open in every release. The samples never change."""

import hashlib
import json
import math
import os
import shutil

import pytest
from support.collection import CHECKOUT, JOURNALS, for_gateway, journal_folders
from support.containers.plain import docker, tree
from support.containers.trees import inside
from support.storage import forgery
from support.storage.release_samples import reserved

SAMPLES = sorted((CHECKOUT / "tests/samples").glob("format-*"))


@pytest.fixture
def name():
    """The name that the samples were made under."""
    with reserved("lifeboat-sample") as name:
        yield name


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
    assert "/sandbox" in backup["not_checked"]["xattrs"]
    lifeboat.ok("sandbox_restore", container_id=old, health={"settle": 0})
    assert tree(old, "/sandbox") == {
        "sandbox": (b"5", 0o755, 998, 998, ""),
        "sandbox/a.md": (b"0", 0o640, 998, 5, hashlib.sha256(b"memory\n").hexdigest()),
        "sandbox/link": (b"2", 0o777, 0, 0, "a.md"),
    }


def test_a_file_capability_in_a_released_backup_of_format_1_is_restored(lifeboat, box, store):
    shutil.copytree(CHECKOUT / "tests/samples/backup-format-1-capability", store)
    lifeboat.ok("sandbox_restore", container_id=box.run(), allow_other_identity=True, health={"settle": 0})
    assert os.getxattr(inside(box.name, "/sandbox/ping"), "security.capability")[:8].hex() == "0100000200200000"


def test_a_backup_of_a_later_format_is_refused(lifeboat, box, store):
    forgery.write(store / box.name / forgery.ID, [], format=3)
    lifeboat.fails("format-unsupported", "sandbox_restore", container_id=box.run(), backup_id=forgery.ID)


def test_a_released_journal_with_an_open_rebuild_settles(final_gateway, new_sandbox, store):
    sandbox = new_sandbox(final_gateway, started=True)
    lifeboat, (container,) = for_gateway(final_gateway, store), sandbox.containers()
    lifeboat.ok("sandbox_backup", name=sandbox.name)
    written = json.loads((CHECKOUT / "tests/samples/journal-format-2/journal.json").read_text())
    here = {"name": sandbox.name, "gateway": final_gateway.name, "old_sandbox_id": sandbox.id, "old_id": container}
    journal = json.dumps({**written, "rebuild": {**written["rebuild"], **here}})
    (port,) = written["binds"]
    (journal_folders(sandbox.name)[0] / "journal.json").write_text(journal.replace(f'"{port}"', f'"{sandbox.port}"'))

    actions = lifeboat.ok("sandbox_recover", name=sandbox.name)["actions"]

    assert [action["action"] for action in actions] == ["settle", "start-forward"]
    assert (actions[-1]["detail"], sandbox.containers()) == (f"0.0.0.0:{sandbox.port}", [container])
