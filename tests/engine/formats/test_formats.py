"""Which formats are read, and the cases that the samples of a release do not cover."""

import json
import os

import pytest
from support.collection import for_gateway, journal_folders
from support.containers.trees import inside
from support.scenes import AT_ONCE
from support.storage import forgery
from support.storage.release_samples import Sample

# cap_net_raw=ep
CAPABILITY = bytes.fromhex("0100000200200000") + bytes(12)


@pytest.mark.needs_root
def test_a_stored_file_capability_is_restored(lifeboat, box, store):
    ping = forgery.entry("/sandbox/ping", xattrs={"security.capability": CAPABILITY.decode()})
    forgery.write(store / box.name / forgery.ID, [forgery.tree("/sandbox", ping)])

    lifeboat.ok("sandbox_restore", container_id=box.run(), allow_other_identity=True, health=AT_ONCE)

    assert os.getxattr(inside(box.name, "/sandbox/ping"), "security.capability") == CAPABILITY


@pytest.mark.parametrize("number", [1, 4])
def test_a_backup_of_an_unsupported_format_is_refused(lifeboat, box, store, number):
    forgery.write(store / box.name / forgery.ID, [], format=number)
    lifeboat.fails("format-unsupported", "sandbox_restore", container_id=box.run(), backup_id=forgery.ID)


@pytest.mark.parametrize("number", [2, 5])
def test_a_journal_of_an_unsupported_format_is_refused(lifeboat, box, number):
    box.run()
    lifeboat.ok("sandbox_backup")
    (journal_folders(box.name)[0] / "journal.json").write_text(json.dumps({"format": number}))
    lifeboat.fails("format-unsupported", "sandbox_recover")


def test_a_released_rebuild_interrupted_before_the_deletion_keeps_its_bind_address(final_gateway, new_sandbox, store):
    sandbox = new_sandbox(final_gateway, started=True)
    lifeboat = for_gateway(final_gateway, store)
    (container,) = sandbox.containers()
    lifeboat.ok("sandbox_backup", name=sandbox.name)
    journal = Sample("open-rebuild").journal
    binds = {str(sandbox.port): "0.0.0.0"}
    journal.update(binds=binds, listed_forwards=[sandbox.port])
    journal["rebuild"]["after"]["forwards"] = binds
    journal["rebuild"].update(
        name=sandbox.name,
        gateway=final_gateway.name,
        old_sandbox_id=sandbox.id,
        old_id=container,
        was_running=True,
        store=str(store),
    )
    (journal_folders(sandbox.name)[0] / "journal.json").write_text(json.dumps(journal))

    actions = lifeboat.ok("sandbox_recover", name=sandbox.name)["actions"]

    assert [action["action"] for action in actions] == ["settle", "start-forward"]
    assert actions[-1]["detail"] == f"0.0.0.0:{sandbox.port}"
    assert sandbox.containers() == [container]
