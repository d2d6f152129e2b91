"""OpenShell 0.1 with its Podman driver, which keeps the supervisor and has the workspace on a volume."""

from pathlib import Path

import pytest
from support import collection
from support.scenes import MEMORY, MEMORY_FILE, only
from support.standin.two_containers.driver import CHANNEL_KEY
from support.standin.two_containers.gateway import StandInGateway

pytestmark = pytest.mark.needs_root(or_a_login=True)


@pytest.fixture
def gateway(podman, tmp_path):
    with StandInGateway(podman.client, tmp_path / "gateway", is_podman=True) as opened:
        opened.start()
        yield opened


def test_a_sandbox_is_repaired_restored_and_created_again(podman, gateway, name, store):
    lifeboat = collection.for_gateway(gateway, store)
    lifeboat.options.update(name=name, gateway=None, docker_host=podman.url, health={"settle": 0})
    sandbox = gateway.create(name, podman.image, "--env=TOKEN=value")
    sandbox.execute("sh", "-c", f'echo "{MEMORY}" > {MEMORY_FILE}')
    backup = lifeboat.ok("sandbox_backup")["backup"]
    assert CHANNEL_KEY not in b"".join(file.read_bytes() for file in Path(backup["path"]).iterdir())

    podman("kill", sandbox.supervisor)
    sandbox.reach("Error")
    assert lifeboat.ok("sandbox_recover").verbs == ["start"]

    sandbox.execute("rm", MEMORY_FILE)
    lifeboat.ok("sandbox_restore", container_id=sandbox.workload)
    assert sandbox.execute("cat", MEMORY_FILE).stdout.strip() == MEMORY
    with gateway.down():
        assert only(lifeboat.ok("sandbox_info"))["gateway"] == gateway.name

    sandbox.run("sandbox", "delete", name)
    lifeboat.ok("sandbox_restore", create=True)
    assert gateway.sandbox(name).execute("sh", "-c", f"cat {MEMORY_FILE}; echo $TOKEN").stdout == f"{MEMORY}\nvalue\n"
