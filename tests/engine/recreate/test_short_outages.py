"""With a large state the bulk is copied before the stop, and what changes after that is not lost."""

import os

import pytest
from support.containers.images import build_image
from support.containers.plain import inspect, tree
from support.containers.proxy import refuse
from support.containers.trees import inside
from support.scenes import AT_ONCE
from support.storage.backups import SANDBOX, restore, saved_files
from support.storage.disks import small_disk

pytestmark = pytest.mark.needs_root

MIB = 1 << 20
STOP = r"POST /containers/\w+/stop"
LAST_WRITES = (
    "cd /sandbox; echo last > a.md; rm -r gone; mkdir new; echo last > new/b.md; rm /etc/lock; chmod 700 .openclaw"
)


@pytest.fixture
def old(box):
    old = box.run("--restart=always")
    box.sh("cd /sandbox; echo first > a.md; mkdir gone; touch gone/file /etc/lock")
    inside(old, "/sandbox/large").write_bytes(os.urandom(17 * MIB))
    return old


def at_the_stop(proxy, store, box):
    """Write once more just before the stop, and return what has been copied by then."""
    seen = {}

    def act(call):
        seen["tars"] = {file.stat().st_ino for file in store.rglob("*.tar") if file.stat().st_size > 16 * MIB}
        others = set(box.all()) - {box.id}
        seen["filled"] = [tree(other, "/sandbox/large") for other in others]
        box.sh(LAST_WRITES)
        seen["state"] = tree(box.id, "/sandbox")
        call.relay()

    proxy.on(STOP, act)
    return seen


def large_tars(directory):
    return {file.stat().st_ino for file in directory.glob("*.tar") if file.stat().st_size > 16 * MIB}


@pytest.mark.parametrize("scope", [{}, {**SANDBOX, "outside_changes": "carry"}], ids=["whole", "paths"])
@pytest.mark.parametrize("is_upgrade", [False, pytest.param(True, marks=pytest.mark.sweep)], ids=["same", "upgrade"])
def test_a_replacement_is_filled_before_the_stop(
    lifeboat, box, old, proxy, store, client, image_tag, scope, is_upgrade
):
    image = build_image(client, image_tag("upgrade"), files={"/opt/new": ""}) if is_upgrade else None
    seen = at_the_stop(proxy, store, box)
    result = lifeboat.ok("sandbox_recreate", container_id=old, image=image, health=AT_ONCE, **scope)
    assert seen["filled"] == [tree(box.id, "/sandbox/large")]
    assert tree(box.id, "/sandbox") == seen["state"]
    assert box.sh("ls /etc") == "group\nhostname\nhosts\nmotd\nmtab\npasswd\nresolv.conf"
    (backup,) = (store / box.name).iterdir()
    assert (backup.name, large_tars(backup)) == (result["transaction"]["backup_id"], seen["tars"])
    assert inspect(box.name)["HostConfig"]["RestartPolicy"]["Name"] == "always"


def test_what_the_early_fill_wrote_does_not_outlive_the_original(lifeboat, box, old, proxy, client, image_tag):
    box.sh("ln -s /etc /link")
    proxy.on(STOP, lambda call: (box.sh("rm /link; mkdir /link"), call.relay()))
    upgrade = build_image(client, image_tag("upgrade"), files={"/opt/new": ""})
    lifeboat.ok("sandbox_recreate", container_id=old, image=upgrade, health=AT_ONCE)
    assert box.sh("stat -c %F /link") == "directory"

    os.setxattr(directory := inside(box.name, "/sandbox"), "user.in-use", b"1")
    proxy.on(STOP, lambda call: (os.removexattr(directory, "user.in-use"), call.relay()))
    lifeboat.ok("sandbox_recreate", container_id=box.id, health=AT_ONCE)
    assert os.listxattr(inside(box.name, "/sandbox")) == []


def test_a_state_path_below_new_directories_is_filled_early_too(lifeboat, box, old):
    box.sh("mkdir -p /new/data; mv /sandbox/large /new/data; chown 5:6 /new; chmod 710 /new")
    before = tree(old, "/new")
    lifeboat.ok("sandbox_recreate", container_id=old, health=AT_ONCE, paths=["/new/data"])
    assert tree(box.id, "/new") == before


def test_a_store_with_room_for_one_copy_is_enough_if_all_changes_at_the_stop(lifeboat, box, proxy, store):
    large, last = inside(box.run(f"--volume={box.name}:/sandbox"), "/sandbox/large"), os.urandom(24 * MIB)
    large.write_bytes(os.urandom(len(last)))
    proxy.on(STOP, lambda call: (large.write_bytes(last), call.relay()))
    with small_disk(store, 45):
        backup = lifeboat.ok("sandbox_backup", consistency="cold", health=AT_ONCE)["backup"]
        assert saved_files(backup)["sandbox/large"] == last


def test_if_the_early_fill_fails_the_original_is_never_stopped(lifeboat, box, old, proxy, store):
    before, started = box.outline(), inspect(old)["State"]["StartedAt"]
    proxy.on("PUT /containers/", refuse("no space left on device"))
    lifeboat.fails("no-space", "sandbox_recreate", container_id=old)
    assert (box.outline(), inspect(old)["State"]["StartedAt"]) == (before, started)
    assert list((store / box.name).iterdir()) == []


def test_a_cold_backup_links_to_what_was_copied_before_the_stop(lifeboat, box, old, proxy, store):
    seen = at_the_stop(proxy, store, box)
    backup = lifeboat.ok("sandbox_backup", consistency="cold", health=AT_ONCE)["backup"]
    assert (backup["consistency"], saved_files(backup)["sandbox/a.md"]) == ("cold", b"last\n")
    (directory,) = (store / box.name).iterdir()
    assert large_tars(directory) == seen["tars"] != set()


def test_so_does_the_safety_copy_of_a_restore(lifeboat, box, old, proxy, store):
    lifeboat.ok("sandbox_backup")
    saved = tree(old, "/sandbox")
    inside(old, "/sandbox/large").write_bytes(os.urandom(17 * MIB))
    seen = at_the_stop(proxy, store, box)
    safety = store / box.name / restore(lifeboat, box)["safety_backup_id"]
    assert tree(old, "/sandbox") == saved
    assert saved_files({"path": safety})["sandbox/new/b.md"] == b"last\n"
    assert set() < large_tars(safety) < seen["tars"]
