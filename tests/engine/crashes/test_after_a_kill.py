"""Recovery after a run was interrupted, or the engine restarted in the middle of one."""

import contextlib
import math

import pytest
from support.containers.images import build_image
from support.containers.plain import Box, docker, inspect, tree
from support.containers.private_engine import PrivateEngine
from support.containers.proxy import kill_after, kill_before
from support.scenes import AT_ONCE, MEMORY, add_small_files, recalled, remember
from support.waiting import wait_until


def test_after_a_kill_both_that_sandbox_and_another_proceed(nemo, running, gateway, new_sandbox, proxy):
    other = new_sandbox(gateway, started=True)
    proxy.on("POST /containers/.*/update", kill_after)
    nemo.fails("transaction-abandoned", "sandbox", state="restarted", docker_host=proxy.url)
    assert len(list(gateway.nemoclaw_dir.rglob("*.lock"))) == 1

    assert "restart" in nemo.ok("sandbox", name=other.name, state="restarted", health=AT_ONCE).verbs
    assert nemo.ok("sandbox", state="restarted", health=AT_ONCE).verbs[0] == "settle"
    assert list(gateway.nemoclaw_dir.rglob("*.lock*")) == []


def test_the_sandbox_starts_only_once_the_original_is_gone(error_heals, nemo, running, gateway, client, proxy):
    (old,) = running.containers()
    remember(old)
    ours = {"container_id": old, "health": AT_ONCE, "docker_host": proxy.url}
    nemo.ok("sandbox_recreate", state="proven", **ours)
    # Added late, so that they slow down nothing but the removal.
    add_small_files(client, old, 15_000)
    seen = []

    def kill_midway(call):
        call.begin()
        wait_until(lambda: inspect(old)["State"]["Status"] == "removing", "the removal to begin")
        call.kill_caller()

    def note_containers(call):
        seen.append(running.containers())
        call.relay()

    proxy.on("DELETE /containers/", kill_midway)
    proxy.on(r"POST /containers/\w+/update", note_containers, times=math.inf)
    with gateway.watch(running.name) as history:
        nemo.fails("transaction-abandoned", "sandbox_recreate", **ours)
        nemo.ok("sandbox_recover", health=AT_ONCE, docker_host=proxy.url)

    assert (seen, recalled(running.port)) == ([running.containers()], MEMORY)
    assert not {"Deleting", "Error"} & set(history.phases)


def test_a_stop_that_outlives_its_run_does_not_end_the_container_after_the_next(lifeboat, box, proxy):
    slow_to_stop = "trap 'touch /stopping; sleep 3; rm /stopping; exit' TERM; while :; do sleep 3600 & wait; done"
    old = box.run(command=["sh", "-c", slow_to_stop])

    def kill_midway(call):
        call.begin()
        box.wait_for("/stopping")
        call.kill_caller()

    proxy.on("POST .*/stop", kill_midway)
    lifeboat.fails("transaction-abandoned", "sandbox_recreate", container_id=old)
    lifeboat.ok("sandbox_recover", health=AT_ONCE)
    assert box.sh("test -e /stopping || echo running for good") == "running for good"


def test_a_creation_that_outlives_its_run_leaves_no_second_container(lifeboat, box, proxy):
    old = box.run()
    proxy.on("POST /containers/create", kill_before)
    lifeboat.fails("transaction-abandoned", "sandbox_recreate", container_id=old)

    def finish_the_first(call):
        docker("create", "--name", call.line.partition("name=")[2], box.image)
        call.relay()

    late = proxy.on("POST /containers/create", finish_the_first)
    lifeboat.ok("sandbox_recover", health=AT_ONCE)
    assert len(late.hits) == 1
    assert box.all() == [old]


@pytest.fixture
def own_engine(monkeypatch):
    with contextlib.closing(PrivateEngine()) as engine:
        monkeypatch.setenv("DOCKER_HOST", engine.url)
        yield engine


@pytest.mark.needs_root
@pytest.mark.parametrize("state", ["staged", "proven"])
@pytest.mark.sweep
def test_a_parked_original_stays_down_through_a_restart_of_the_engine(own_engine, lifeboat, name, state):
    box = Box(name, build_image(own_engine.client, "parked:1"))
    docker("network", "create", name)
    old = box.run("--restart=always", f"--network={name}", "--publish=8080:80")
    before = box.outline(), tree(old, "/sandbox"), docker("port", old)
    ours = {"container_id": old, "health": AT_ONCE, "docker_host": own_engine.url}
    lifeboat.ok("sandbox_recreate", state=state, **ours)

    own_engine.stop()
    own_engine.start()

    assert docker("ps", "--quiet") == ""
    lifeboat.ok("sandbox_recreate", state="rolled_back", **ours)
    assert (box.outline(), tree(old, "/sandbox"), docker("port", old)) == before
