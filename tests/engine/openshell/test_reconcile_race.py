"""The gateway's reconcile at the worst moment. Only the stand-in can be told when to do one."""

import pytest
from support import collection
from support.containers.images import sandbox_image
from support.openshell import steps
from support.openshell.scripted import Scripted
from support.scenes import AT_ONCE
from support.standin.driver import poll_all
from support.standin.gateway import StandInGateway


@pytest.mark.august
def test_a_rollback_reaches_ready_although_a_reconcile_judges_the_dead_duplicate(
    client, agent_image, image_tag, name, proxy, tmp_path
):
    def start_then_reconcile(call):
        call.perform()
        steps.reach(sandbox, "Ready")
        gateway.reconcile()
        call.answer(200)

    with StandInGateway(client, tmp_path) as gateway:
        gateway.start()
        sandbox = gateway.create_sandbox(name, agent_image)
        (old,) = sandbox.containers()
        proxy.on(f"POST /containers/{old}/start", start_then_reconcile)
        broken = sandbox_image(client, image_tag("broken"), fault="supervisor-exits", august=True)
        options = {"name": name, "container_id": old, "image": broken, "docker_host": proxy.url}
        with gateway.watch(name) as seen:
            collection.for_gateway(gateway, tmp_path / "store").fails(
                "sandbox-not-ready", "sandbox_recreate", **options
            )
        assert "Error" in seen.phases
        assert "Deleting" not in seen.phases
        assert sandbox.containers() == [old]
        assert steps.phase(sandbox) == "Ready"


@pytest.mark.august
def test_a_quick_restart_by_the_engine_reaches_ready_although_a_reconcile_sees_the_stop(
    client, agent_image, name, proxy, tmp_path
):
    def reconcile_then_start(call):
        gateway.reconcile()
        phases_at_start.append(steps.phase(sandbox))
        call.relay()

    phases_at_start = []
    with StandInGateway(client, tmp_path) as gateway:
        gateway.start()
        sandbox = gateway.create_sandbox(name, agent_image, started=True)
        # So that the next poll finds it as the last one did: running.
        poll_all()
        (cli := Scripted(gateway, tmp_path)).act_as_0_0_85()
        proxy.on(f"POST /containers/{sandbox.containers()[0]}/start", reconcile_then_start)
        options = {"name": name, "openshell": cli.path, "docker_host": proxy.url, "health": AT_ONCE}
        collection.for_gateway(gateway, tmp_path / "store").ok("sandbox", state="restarted", **options)
        assert phases_at_start == ["Error"]
        assert steps.phase(sandbox) == "Ready"
