"""The gateway's reconcile at the worst moment. Only the stand-in can be told when to do one."""

import pytest
from support import collection
from support.containers.images import sandbox_image
from support.openshell import steps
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
