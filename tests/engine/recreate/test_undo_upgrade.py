"""Going back to the image and the data from before an upgrade, and pulling the image for one."""

import pytest
from support.containers.plain import IDLE, Box, docker, inspect
from support.containers.proxy import kill_after, refuse
from support.containers.registry import registry
from support.containers.versions import build_version
from support.scenes import succeeded
from support.storage.backups import listed, saved_files
from support.waiting import wait_until

# The first version exits at once on converted files.
HEALTH = {"command": ["sh", "-c", "ps | grep -q '[s]leep 3600'"], "settle": 0}


@pytest.fixture(scope="module")
def versions(client, image_tag):
    return {version: build_version(client, image_tag("notes"), version) for version in ("1.0", "2.0")}


@pytest.fixture
def upgraded(lifeboat, box, versions):
    """Upgrade a container that has state on a volume and in its layer, and write to both afterwards."""
    lifeboat.options["health"] = HEALTH
    box.run(f"--volume={box.name}:/srv/notes", "--restart=always", image=versions["1.0"], command=())
    box.sh("echo first | tee /srv/notes/index /var/notes.log")
    lifeboat.ok("sandbox_recreate", container_id=box.id, image=versions["2.0"])
    box.sh("echo later > /srv/notes/later")
    return box


def version_and_state(box, versions):
    version = next(key for key, tag in versions.items() if tag == inspect(box.name)["Config"]["Image"])
    return version, box.sh("cat /srv/notes/* /var/notes.log").split()


def test_the_image_and_the_data_go_back_once_and_the_newer_data_is_held(lifeboat, upgraded, versions):
    for number in range(2):
        upgraded.sh(f"echo {number} > /srv/notes/later")
        lifeboat.ok("sandbox_backup", keep=1)
    new = upgraded.id
    assert lifeboat.ok("sandbox_recreate", container_id=new, undo_upgrade=True, check=True)["changed"]
    assert upgraded.id == new
    done = lifeboat.ok("sandbox_recreate", container_id=new, undo_upgrade=True)["transaction"]
    assert version_and_state(upgraded, versions) == ("1.0", ["first", "first"])
    assert inspect(upgraded.name)["HostConfig"]["RestartPolicy"]["Name"] == "always"
    assert (done["old_image"], done["new_image"]) == (versions["2.0"], versions["1.0"])
    del lifeboat.options["health"]
    latest, held, *_others = lifeboat.ok("sandbox_backup_info")["backups"]
    assert (held["id"], bool(held["held"]), saved_files(held)["srv/notes/later"]) == (done["backup_id"], True, b"1\n")
    assert "srv/notes/later" not in saved_files(latest)
    assert not lifeboat.ok("sandbox_recreate", container_id=upgraded.id, undo_upgrade=True)["changed"]


@pytest.mark.parametrize("fault", ["the old image fails", "the engine refuses the start", "the run is abandoned"])
def test_if_going_back_fails_the_upgraded_container_returns_with_its_data(lifeboat, upgraded, versions, proxy, fault):
    new = upgraded.id
    undo = {"container_id": new, "undo_upgrade": True}
    if fault == "the old image fails":
        health = {"command": ["test", "-e", "/srv/notes/later"], "settle": 0}
        assert lifeboat.fails("agent-unhealthy", "sandbox_recreate", health=health, timeout=1, **undo)["changed"]
    elif fault == "the engine refuses the start":
        proxy.on(f"POST /containers/(?!{new})[0-9a-f]{{64}}/start", refuse("no"))
        lifeboat.fails("engine-refused", "sandbox_recreate", **undo)
    else:
        staged = lifeboat.ok("sandbox_recreate", state="staged", transaction_id="mine", lease=1, **undo)["transaction"]
        lifeboat.ok("sandbox_restore", container_id=staged["new_id"], transaction_id="mine")
        wait_until(lambda: "roll-back" in lifeboat.ok("sandbox_recover").verbs, "the lease to end")
    assert upgraded.all() == [new]
    converted = ["first", "converted", "converted"]
    assert version_and_state(upgraded, versions) == ("2.0", [*converted, "later", *converted])


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("request_line", "goes_back"),
    [
        ("POST /containers/{new}/stop", False),
        ("POST /containers/create", False),
        ("POST /containers/{new}/rename", False),
        ("PUT /containers/", False),
        ("POST /containers/[0-9a-f]+/start", True),
        ("DELETE /containers/{new}", True),
    ],
)
def test_after_a_kill_the_image_and_the_data_are_of_one_version(
    lifeboat, upgraded, versions, proxy, request_line, goes_back
):
    before, new = version_and_state(upgraded, versions), upgraded.id
    proxy.on(request_line.format(new=new), kill_after)
    lifeboat.fails("transaction-abandoned", "sandbox_recreate", container_id=new, undo_upgrade=True)
    lifeboat.ok("sandbox_recover")
    version, state = version_and_state(upgraded, versions)
    # The new version adds a line at each start.
    assert (version, set(state)) == (("1.0", {"first"}) if goes_back else ("2.0", set(before[1])))
    assert len(upgraded.all()) == 1


def test_what_cannot_be_undone_is_refused_before_the_stop(lifeboat, upgraded, plain_image):
    before = inspect(upgraded.name)["State"]["StartedAt"]
    undo = {"container_id": upgraded.id, "undo_upgrade": True}
    assert "other `paths`" in lifeboat.fails("restore-conflict", "sandbox_recreate", paths=["/srv"], **undo)["msg"]
    Box(f"{upgraded.name}-reader", plain_image).run(f"--volume={upgraded.name}:/data", command=IDLE)
    assert "uses it too" in lifeboat.fails("restore-conflict", "sandbox_recreate", **undo)["msg"]
    del lifeboat.options["health"]
    lifeboat.ok("sandbox_backup", state="absent", backup_id=listed(lifeboat)[0])
    lifeboat.fails("backup-not-found", "sandbox_recreate", **undo)
    assert inspect(upgraded.name)["State"]["StartedAt"] == before


def test_after_an_upgrade_that_failed_the_one_before_it_is_not_undone(lifeboat, upgraded, plain_image):
    undo = {"container_id": upgraded.id, "undo_upgrade": True}
    lifeboat.ok("sandbox_recreate", container_id=upgraded.id, image=plain_image, state="prepared")
    lifeboat.fails("invalid-input", "sandbox_recreate", **undo)
    lifeboat.fails("agent-unhealthy", "sandbox_recreate", container_id=undo["container_id"], timeout=1)
    assert not lifeboat.ok("sandbox_recreate", **undo)["changed"]


def test_the_old_image_is_not_started_on_a_host_directory_that_stays_converted(lifeboat, box, versions, tmp_path):
    lifeboat.options.update(health=HEALTH, paths=["/sandbox"])
    (tmp_path / "notes").mkdir()
    box.run(f"--volume={tmp_path}/notes:/srv/notes", image=versions["1.0"], command=())
    lifeboat.ok("sandbox_recreate", container_id=box.id, image=versions["2.0"])
    assert (
        "/srv/notes"
        in lifeboat.fails("restore-conflict", "sandbox_recreate", container_id=box.id, undo_upgrade=True)["msg"]
    )


def test_an_upgrade_pulls_a_tag_that_has_moved_before_it_stops_anything(lifeboat, box, client, image_tag):
    name = lifeboat.options.pop("name")
    lifeboat.options["health"] = HEALTH
    with registry(client) as served:
        docker("pull", image := served.publish(build_version(client, image_tag("notes"), "1.0"), "stable"))
        old = box.run(image=image, command=())
        old_image = inspect(old)["Image"].removeprefix("sha256:")[:12]
        given = {"lifeboat_names": name, "lifeboat_pull": True}
        refused = lifeboat.playbook("recreate", lifeboat_image=f"{served.repository}:misspelt", **given)
        assert (refused.returncode, box.id) == (2, old)
        assert "[image-missing]" in refused.stdout
        served.publish(build_version(client, image_tag("notes"), "2.0"), "stable")
        run = lifeboat.playbook("recreate", lifeboat_image=image, **given)
        succeeded(run)
        assert box.sh("cat /srv/notes/index") == "converted"
        assert f"image: from {image} ({old_image}) to {image} (" in run.stdout
