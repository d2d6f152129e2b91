"""Releases before 0.0.105, and unknown ones. A script makes the gateway's CLI answer as they would."""

import pytest
from support.containers.plain import inspect, shell
from support.scenes import AT_ONCE, MEMORY, MEMORY_FILE, layer, only, recalled, remember

pytestmark = [pytest.mark.usefixtures("error_heals"), pytest.mark.august]


def stop_start_back_up_and_restore(nemo, sandbox):
    remember(container := sandbox.containers()[0])
    assert [nemo.ok("sandbox", state="stopped")["changed"] for _ in range(2)] == [True, False]
    assert inspect(container)["State"]["Status"] == "exited"
    assert only(nemo.ok("sandbox_recover"))["outcome"] == "stopped"
    assert nemo.ok("sandbox_backup")["backup"]["container_id"] == container
    assert nemo.ok("sandbox", health=AT_ONCE).verbs == ["start", "start-forward"]
    shell(container, f"rm {MEMORY_FILE}")
    nemo.ok("sandbox_restore", container_id=container, health=AT_ONCE)
    assert recalled(sandbox.port) == MEMORY
    described = only(nemo.ok("sandbox_info"))
    assert described["healthy"] is True
    assert described["recreate"] == "never"
    return layer(described, "gateway")["evidence"]["version"]


def test_before_0_0_105_the_engine_stops_and_starts(nemo, running, cli):
    cli.act_as_0_0_85()
    assert stop_start_back_up_and_restore(nemo, running) == "0.0.85"


@pytest.mark.parametrize("version", ["0.0.104", "0.0.117", "0.0.0", "nightly"])
@pytest.mark.sweep
def test_where_no_recreate_is_known_to_be_safe_the_state_is_saved_and_nothing_stops(nemo, sandbox, cli, version):
    cli.claim_version(version)
    before = inspect(sandbox.containers()[0])["State"]
    assert only(nemo.ok("sandbox_info"))["plan"] == ["save"]
    assert nemo.fails("openshell-version-unsupported", "sandbox_recover", allow_rebuild=True).verbs == ["save"]
    assert [inspect(container)["State"] for container in sandbox.containers()] == [before]


def test_a_cli_that_is_too_old_for_its_gateway_is_refused(nemo, sandbox, cli):
    cli.on("--version", "echo openshell 0.0.99; exit", always=True)
    result = nemo.fails("openshell-version-unsupported", "sandbox", state="stopped")
    assert "CLI is 0.0.99" in result["msg"]
    assert result["changed"] is False
