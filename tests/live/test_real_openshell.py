"""What only real OpenShell, or a real agent image, can show. `./dev live` runs these."""

import json
import os
import time

import pytest
from support import collection
from support.containers.images import FAULTS, live_binaries, sandbox_image
from support.containers.plain import inspect, shell, tree
from support.fixtures import skip_unless_available
from support.openshell import steps
from support.openshell.gateways import FINAL
from support.openshell.live_gateway import LiveGateway
from support.scenes import AT_ONCE, MEMORY, add_small_files, lose_agent, recalled, remember, succeeded

MANY = 150_000


@pytest.fixture(autouse=True)
def real(gateway, nemo):
    assert gateway.live, "set LIFEBOAT_LIVE_OPENSHELL to a folder of openshell, openshell-gateway and openshell-sandbox"
    nemo.options["timeout"] = 120


def play_recover(nemo, sandbox, **options):
    nemo.options.pop("name", None)
    began = time.monotonic()
    with sandbox.gateway.watch(sandbox.name) as seen:
        run = nemo.playbook("recover", lifeboat_names=[sandbox.name], lifeboat_options=options)
    print(f"{run.stdout}\n{time.monotonic() - began:.1f} s; phases: {seen.phases}")
    assert {"Error", "Deleting", None}.isdisjoint(seen.phases)
    return succeeded(run)["changed"]


@pytest.mark.august
@pytest.mark.parametrize(("files", "options"), [(0, {}), (0, {"health": {"settle": 0}}), (MANY, {})])
def test_the_playbook_recovers_a_keepalive_sandbox(nemo, sandbox, client, files, options):
    lose_agent(sandbox)
    (old,) = sandbox.containers()
    add_small_files(client, old, files)
    state = tree(old, "/sandbox")
    assert play_recover(nemo, sandbox, **options) == 1
    (new,) = sandbox.containers()
    assert new != old
    assert tree(new, "/sandbox") == state
    assert recalled(sandbox.port) == MEMORY
    assert play_recover(nemo, sandbox, **options) == 0


@pytest.mark.parametrize("fault", FAULTS)
def test_a_large_failed_replacement_is_rolled_back_to_ready(nemo, sandbox, client, image_tag, fault):
    (old,) = sandbox.containers()
    add_small_files(client, old, MANY)
    state, broken = tree(old, "/sandbox"), sandbox_image(client, image_tag(fault), fault=fault)
    began = time.monotonic()
    with sandbox.gateway.watch(sandbox.name) as seen:
        result = nemo.attempt("sandbox_recreate", container_id=old, image=broken, timeout=70)
    print(f"{result['msg']}\n{time.monotonic() - began:.1f} s; phases: {seen.phases}")
    assert result["transaction"]["state"] == "rolled_back", result
    assert "Deleting" not in seen.phases, result
    assert sandbox.containers() == [old]
    assert steps.phase(sandbox) == "Ready"
    assert tree(old, "/sandbox") == state
    # On a busy machine the real supervisor can report 1 for a brief command that succeeded.
    assert steps.execute(sandbox, "echo up").stdout == "up\n"


@pytest.mark.august
@pytest.mark.parametrize("allow_revive", [True, False])
def test_a_large_sandbox_in_error_is_revived_or_rebuilt(final_gateway, nemo, running, client, allow_revive):
    remember(old := running.containers()[0])
    add_small_files(client, old, MANY)
    client.stop(old)
    steps.reach(running, "Error")
    state = tree(old, "/sandbox")
    (result,) = nemo.ok("sandbox_recover", allow_revive=allow_revive, allow_rebuild=True)["sandboxes"]
    assert (result["container_id"] == old) == allow_revive, result
    assert tree(result["container_id"], "/sandbox") == state
    assert recalled(running.port) == MEMORY


@pytest.mark.skipif("LIFEBOAT_LIVE_IMAGE" not in os.environ, reason="LIFEBOAT_LIVE_IMAGE names no real agent image")
def test_a_real_agent_comes_back_with_its_files(nemo, gateway, name):
    sandbox = gateway.create_sandbox(name, os.environ["LIFEBOAT_LIVE_IMAGE"], started=False)
    try:
        shell(sandbox.containers()[0], "echo kept > /sandbox/lifeboat.md", user="sandbox")
        assert play_recover(nemo, sandbox, timeout=300) == 1
        assert shell(sandbox.containers()[0], "cat /sandbox/lifeboat.md") == "kept"
        assert steps.fetch(sandbox.port, "/health")[0] in (200, 401)
    finally:
        gateway.delete_sandbox(name)


def test_a_gateway_with_mutual_tls_has_its_sandbox_revived(client, agent_image, name, store, tmp_path):
    skip_unless_available(FINAL)
    with LiveGateway(client, tmp_path, live_binaries(), tls=True) as gateway:
        gateway.start()
        neighbour, sandbox = [gateway.create_sandbox(each, agent_image) for each in (f"{name}-other", name)]
        assert json.loads(gateway.run("status", "-o", "json").stdout)["server"].startswith("https://")
        remember(container := sandbox.containers()[0])
        state, neighbours_run = tree(container, "/sandbox"), inspect(*neighbour.containers())["State"]
        lifeboat = collection.for_gateway(gateway, store)
        for how in ("restart", "stop", "kill", "exit"):
            if how == "exit":
                shell(container, "kill $(pidof nemoclaw-start)")
                steps.reach(sandbox, "Error")
            else:
                steps.break_into_error(sandbox, how)
            assert lifeboat.ok("sandbox_recover", name=name, health=AT_ONCE).verbs == ["revive", "start-forward"]
            assert sandbox.containers() == [container]
            assert tree(container, "/sandbox") == state
            assert recalled(sandbox.port) == MEMORY
        assert steps.phase(neighbour) == "Ready"
        assert inspect(*neighbour.containers())["State"] == neighbours_run
