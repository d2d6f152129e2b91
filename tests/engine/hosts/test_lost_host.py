"""What `create` makes beside the container, and what a restore of a whole host refuses."""

import shutil
import socket
import time

import pytest
from support.collection import Lifeboat, forget
from support.containers.plain import Box, docker, inspect, shell
from support.containers.registry import registry
from support.containers.versions import build_version
from support.scenes import AT_ONCE, succeeded
from support.storage.backups import remember_and_save
from support.storage.quick_restic import quick_repository
from support.waiting import free_port


def test_one_error_lists_all_that_a_container_lacks(lifeboat, box, client, image_tag, tmp_path):
    (tmp_path / "data").mkdir()
    image, port = build_version(client, image_tag("notes"), "1.0"), free_port()
    box.run(f"--volume={tmp_path}/data:/data", f"--publish={port}:80", image=image)
    lifeboat.ok("sandbox_backup")
    box.remove()
    (tmp_path / "data").rmdir()
    docker("rmi", image)
    with socket.create_server(("127.0.0.1", port)):
        refused = lifeboat.fails("bind-source-invalid", "sandbox_restore", create=True)
    assert all(lacking in refused["msg"] for lacking in ("is missing on the host", f"port {port}", image))
    assert not refused["changed"]


def test_a_network_whose_subnet_is_taken_gets_another(lifeboat, box):
    docker("network", "create", "--subnet=10.77.5.0/24", "--opt=com.docker.network.driver.mtu=1400", box.name)
    box.run(f"--network={box.name}")
    lifeboat.ok("sandbox_backup")
    box.remove()
    docker("network", "create", "--subnet=10.77.5.0/24", f"{box.name}-other")
    assert "gets other addresses" in lifeboat.ok("sandbox_restore", create=True, health=AT_ONCE).warned
    assert box.sh("cat /sys/class/net/eth0/mtu") == "1400"


@pytest.fixture
def whole_host(lifeboat, tmp_path):
    """Return a function that restores all that this host has sent to a repository of the test's own."""
    lifeboat.options.update(restic=quick_repository(tmp_path).option, health=AT_ONCE)
    player = Lifeboat(**{key: value for key, value in lifeboat.options.items() if key != "name"})
    return lambda **more: player.playbook("restore", **{"lifeboat_source_host": socket.gethostname(), **more})


def test_a_reinstalled_host_pulls_the_exact_image_and_rejoins_a_sidecar(
    whole_host, lifeboat, box, client, image_tag, store
):
    sidecar = Box(f"{box.name}-a-sidecar", box.image)
    with registry(client) as served:
        docker("pull", image := served.publish(build_version(client, image_tag("notes"), "1.0"), "stable"))
        box.name = f"{box.name}-main"
        main = box.run(f"--volume={lifeboat.options['name']}-shared:/srv/notes", image=image, command=())
        sidecar.run(f"--network=container:{main}", f"--volumes-from={main}")
        for each in (box, sidecar):
            each.sh(f"echo {each.name} >> /srv/notes/index")
            lifeboat.ok("sandbox_backup", name=each.name)
        was, box.name = inspect(main), lifeboat.options["name"]
        box.remove()
        docker("rmi", image)
        served.publish(build_version(client, image_tag("notes"), "2.0"), "stable")
        shutil.rmtree(store)
        forget(box.name)

        succeeded(whole_host(lifeboat_pull=True))
        now = inspect(f"{box.name}-main")
        assert (now["Image"], now["Config"]["Image"]) == (was["Image"], image)
        assert len({shell(each, "readlink /proc/self/ns/net") for each in (now["Id"], sidecar.name)}) == 1
        assert sidecar.sh("cat /srv/notes/index") == f"{box.name}-main"
        box.remove()


def test_a_container_of_the_hosts_own_is_not_overwritten_and_several_hosts_are_refused(whole_host, lifeboat, box):
    box.run(f"--volume={box.name}:/sandbox")
    # The engine gives a volume's time in whole seconds.
    time.sleep(1)
    remember_and_save(lifeboat, box, "saved")
    box.sh("echo newer | tee /sandbox/a.md > /sandbox/b.md")
    run = whole_host()
    assert run.returncode == 2
    assert "this host has one of its own" in run.stdout
    assert box.sh("cat /sandbox/a.md") == "newer"
    docker("rm", "--force", box.name)
    assert "this host has an earlier volume" in whole_host().stdout
    run = whole_host(inventory="one,two,", ansible_connection="local")
    assert (run.returncode, box.all()) == (2, [])
    assert "each host of this run would get the sandboxes" in run.stdout
