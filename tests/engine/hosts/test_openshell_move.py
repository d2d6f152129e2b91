"""The playbook `move` takes an OpenShell sandbox to another host's engine and gateway."""

import contextlib
import json
from pathlib import Path

import pytest
from support import collection
from support.containers.private_engine import PrivateEngine
from support.openshell.gateways import FINAL, open_gateway
from support.scenes import AT_ONCE, MEMORY, MEMORY_FILE, remember, succeeded
from support.storage.quick_restic import quick_repository

pytestmark = pytest.mark.needs_root


@pytest.fixture
def spare(client, agent_image, tmp_path):
    """Yield another engine that has the image, and a gateway on it."""
    with contextlib.closing(PrivateEngine()) as engine:
        list(engine.client.load_image(b"".join(client.get_image(agent_image))))
        with open_gateway(engine.client, tmp_path / "gateway", FINAL) as gateway:
            yield engine, gateway


def register(gateway, name, config):
    """Make a gateway known under this name, in the configuration that both hosts share, since both are this machine."""
    (directory := Path(config, "openshell/gateways", name)).mkdir(exist_ok=True)
    own = Path(gateway.env["XDG_CONFIG_HOME"], "openshell/gateways", gateway.name, "metadata.json")
    (directory / own.name).write_text(json.dumps({**json.loads(own.read_text()), "name": name}))
    return name


@pytest.mark.sweep
@pytest.mark.parametrize("is_nemoclaws", [False, True], ids=["created by the move", "created by NemoClaw"])
def test_a_sandbox_moves_to_another_gateway_with_its_memory(
    new_gateway, spare, agent_image, name, tmp_path, is_nemoclaws
):
    old, (engine, new) = new_gateway(FINAL), spare
    agent = {} if is_nemoclaws else {"agent": None}
    remember(old.create_sandbox(name, agent_image, **agent).containers()[0])
    hosts = {}
    for host, gateway, own in (("old", old, {}), ("new", new, {"docker_host": engine.url})):
        entry = {**collection.for_gateway(gateway, tmp_path / host).options, **own, "name": name}
        entry["gateway"] = register(gateway, gateway.name if is_nemoclaws else host, old.env["XDG_CONFIG_HOME"])
        hosts[host] = {"ansible_connection": "local", "lifeboat_sandboxes": [entry]}
    (inventory := tmp_path / "hosts.json").write_text(json.dumps({"all": {"hosts": hosts}}, default=str))
    player = collection.Lifeboat(old.env, restic=quick_repository(tmp_path).option, health=AT_ONCE)
    given = {"inventory": str(inventory), "lifeboat_source_host": "old", "lifeboat_target_host": "new"}
    if is_nemoclaws:
        new.create_sandbox(name, agent_image)
    succeeded(player.playbook("move", lifeboat_allow_other_identity=is_nemoclaws, **given))
    assert (old.phase(name), new.phase(name)) == ("Stopped", "Ready")
    assert new.run("sandbox", "exec", "-n", name, "--no-tty", "--", "cat", MEMORY_FILE).stdout.strip() == MEMORY
