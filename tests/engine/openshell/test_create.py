"""`sandbox_restore` with `create` brings back a sandbox of OpenShell 0.0.x that is gone."""

import json
import shutil

import pytest
from support import collection
from support.containers.plain import docker, tree
from support.openshell.gateways import FINAL, HEALING
from support.scenes import AT_ONCE, MEMORY, POLICY, recalled, remember
from support.storage.backups import Repository
from support.waiting import wait_until


def described(gateway, name):
    record = json.loads(gateway.run("sandbox", "get", name, "-o", "json").stdout)
    said = gateway.run("sandbox", "exec", "-n", name, "--no-tty", "--", "sh", "-c", "echo $TOKEN; pidof nemoclaw-start")
    return (
        record["phase"],
        record["labels"]["team"],
        "/data" in json.dumps(record["policy"]),
        len(said.stdout.split()),
        said.stdout.split()[0],
    )


@pytest.mark.sweep
@pytest.mark.parametrize("version", [HEALING, FINAL])
def test_a_sandbox_comes_back_from_restic_with_its_command_policy_and_volume(
    new_gateway, agent_image, name, store, tmp_path, version
):
    gateway = new_gateway(version)
    (tmp_path / "policy").write_text(json.dumps(POLICY))
    flags = ["--label", "team=a", "--env", "TOKEN=s3cr3t-value", "--policy", tmp_path / "policy"]
    sandbox = gateway.create_sandbox(name, agent_image, flags=flags)
    remember(old := sandbox.containers()[0])
    state, before = tree(old, "/sandbox/.openclaw"), described(gateway, name)
    lifeboat = collection.for_gateway(gateway, store)
    lifeboat.options.update(name=name, health=AT_ONCE, restic=Repository(tmp_path).option)
    lifeboat.ok("sandbox_backup")

    gateway.run("sandbox", "delete", name)
    wait_until(lambda: gateway.phase(name) is None, "the record to go")
    assert "nemoclaw onboard" in lifeboat.fails("invalid-input", "sandbox_restore", create=True)["error"]["hint"]

    gateway.update_row(name, lifecycleLiveIdentityFingerprint=None)
    docker("volume", "rm", sandbox.volume)
    shutil.rmtree(store)
    new = lifeboat.ok("sandbox_restore", create=True, allow_other_identity=True)["container_id"]
    assert (tree(new, "/sandbox/.openclaw"), described(gateway, name)) == (state, before)
    assert recalled(sandbox.port) == MEMORY
    assert not lifeboat.ok("sandbox_restore", create=True, allow_other_identity=True)["changed"]
