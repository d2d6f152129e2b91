"""Containers that are not alone: those that depend on one another, and those that a manager looks after."""

import os
import shutil

import pytest
from support import collection
from support.containers.plain import IDLE, Box, docker, inspect
from support.hosts.systemd import user_manager
from support.scenes import AT_ONCE, only, succeeded
from support.waiting import wait_until

ASKS_DB = ("sh", "-c", "trap 'exit 0' TERM; wget -q -O /dev/null http://db:18789/health || exit 1; sleep 3600 & wait")


@pytest.fixture
def other(box):
    """Give a second container, which is removed with the first."""
    yield Box(f"{box.name}-web", box.image)
    collection.forget(f"{box.name}-web")


def composed(project, service, depends_on=""):
    labels = {"project": project, "service": service, "depends_on": depends_on, "oneoff": "False"}
    return [f"--label=com.docker.compose.{key}={value}" for key, value in labels.items()]


def started_at(box):
    return inspect(box.name)["State"]["StartedAt"]


def test_what_a_container_depends_on_comes_first_whatever_the_order_of_the_names(lifeboat, box, other):
    docker("network", "create", "--internal", box.name)
    network = f"--network={box.name}"
    box.run(network, "--network-alias=db", *composed(box.name, "db"), command=["nemoclaw-start"])
    web = other.run(network, *composed(box.name, "web", "db:service_started:false"), command=ASKS_DB)
    docker("stop", other.name, box.name)
    del lifeboat.options["name"]

    run = lifeboat.playbook(
        "recover", lifeboat_names=[other.name, box.name], lifeboat_options={"health": {"settle": 1}}
    )

    succeeded(run)
    assert other.id == web
    assert inspect(web)["State"]["Running"] is True
    assert started_at(box) < started_at(other)
    lifeboat.ok("sandbox", name=box.name, state="stopped")
    docker("stop", web)
    result = lifeboat.fails("dependency-down", "sandbox_recover", name=other.name)
    assert box.name in result["msg"]
    assert result["changed"] is False


@pytest.mark.parametrize("tie", ["--network", "--pid", "compose"])
def test_what_depends_on_a_container_works_after_its_restart(lifeboat, box, other, tie):
    box.run(*composed(box.name, "db"))
    flags = (
        composed(box.name, "web", "db:service_started:true") if tie == "compose" else [f"{tie}=container:{box.name}"]
    )
    other.run(*flags)
    namespace = f"readlink /proc/self/ns/{'pid' if tie == '--pid' else 'net'}"

    result = lifeboat.ok("sandbox", state="restarted", health=AT_ONCE)

    assert result.verbs == ["restart", "restart"]
    assert started_at(box) < started_at(other)
    assert tie == "compose" or other.sh(namespace) == box.sh(namespace)
    assert not lifeboat.ok("sandbox_recover", name=other.name)["changed"]


def test_a_container_left_in_a_dead_namespace_is_unhealthy(lifeboat, box, other):
    box.run()
    other.run(f"--network=container:{box.name}")
    docker("restart", box.name)
    assert lifeboat.ok("sandbox_recover", name=other.name, health=AT_ONCE, timeout=1).verbs == ["restart"]
    assert other.sh("readlink /proc/self/ns/net") == box.sh("readlink /proc/self/ns/net")


def refuses_every_stop(lifeboat, container, manager):
    run = inspect(container)["State"]["StartedAt"]
    calls = [
        ("sandbox_backup", {"consistency": "cold"}),
        ("sandbox_recreate", {"container_id": container}),
        ("sandbox_recover", {"health": {"command": ["false"]}}),
        ("sandbox", {"state": "stopped"}),
    ]
    for module, options in calls:
        assert manager in lifeboat.fails("container-managed", module, **options)["msg"]
    assert lifeboat.ok("sandbox_backup")["backup"]["consistency"] == "live"
    assert inspect(container)["State"]["Running"] is True
    assert inspect(container)["State"]["StartedAt"] == run


def test_a_swarm_task_is_neither_stopped_nor_started(lifeboat, box):
    task = box.run("--label=com.docker.swarm.service.name=shop_db")
    refuses_every_stop(lifeboat, task, "the swarm service shop_db")
    docker("kill", task)
    assert only(lifeboat.ok("sandbox_info"))["plan"] == []
    assert not lifeboat.fails("container-managed", "sandbox_recover")["changed"]


@pytest.mark.needs_root(or_a_login=True)
def test_a_container_that_a_service_unit_runs_is_not_stopped(lifeboat, box, tmp_path):
    container, client = docker("create", "--name", box.name, box.image, *IDLE), shutil.which("docker")
    unit = f"[Service]\nExecStart={client} start --attach {box.name}\nExecStopPost={client} rm --force {box.name}\n"
    with user_manager(tmp_path / "systemd", {"DOCKER_HOST": os.environ["DOCKER_HOST"]}) as manager:
        manager.install("shop.service", unit)
        manager.systemctl("start", "shop.service")
        wait_until(lambda: inspect(container)["State"]["Running"], "the unit's container")
        refuses_every_stop(lifeboat, container, "the systemd unit shop.service")
