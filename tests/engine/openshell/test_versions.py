"""Releases before 0.0.105 and from 0.1.0 on. A script makes the gateway's CLI answer as their source says they do."""

import pytest
from support.containers.plain import docker, inspect, shell
from support.openshell import steps
from support.openshell.scripted import REAL
from support.scenes import AT_ONCE, MEMORY, MEMORY_FILE, layer, only, recalled, remember

pytestmark = [pytest.mark.usefixtures("error_heals"), pytest.mark.august]

UNKNOWN_FLAG = "echo 'error: unexpected argument' >&2; exit 2"


def claim_version(cli, version):
    cli.on("--version", f"echo openshell {version}; exit", always=True)
    cli.on(" status", f"""{REAL} | sed '/"version"/s/0\\.0\\.[0-9]*/{version}/'; exit""", always=True)


def as_0_0_85(cli):
    claim_version(cli, "0.0.85")
    status = r"printf '  \033[2mStatus:\033[0m \033[32mConnected\033[39m\n  \033[2mVersion:\033[0m 0.0.85\n'; exit"
    cli.on(" status", status, always=True)
    for words in ("status -o", "--workspace", "sandbox stop", "sandbox start"):
        cli.on(words, UNKNOWN_FLAG, always=True)


def as_0_1(cli):
    claim_version(cli, "0.1.7")
    cli.on("sandbox list", """echo '{"sandboxes": [], "next_page_token": "more"}'; exit""", always=True)
    rows = '"$real" $(echo "$*" | sed s/--page-token=more//)'
    cli.on(
        "--page-token=more",
        f"""echo "{{\\"sandboxes\\": $({rows}), \\"next_page_token\\": \\"\\"}}"; exit""",
        always=True,
    )
    cli.on("--limit", UNKNOWN_FLAG, always=True)
    row = '{"workspace": "default", "sandbox": "%s", "bind_address": "%s", "port": %s, "pid": %s, "alive": %s}'
    to_json = 'NR > 1 { printf (NR > 2 ? "," : "") row, $1, $2, $3, $4, ($5 ~ /running/ ? "true" : "false") }'
    cli.on("forward list", UNKNOWN_FLAG, always=True)
    cli.on(
        "forward list -o json",
        f"""echo [; "$real" forward list | awk -v row='{row}' '{to_json}'; echo ]; exit""",
        always=True,
    )


@pytest.fixture
def supervisor(running, agent_image):
    """Create the second container of a 0.1 sandbox, without the label by which this gateway would notice it."""
    labels = {"sandbox-id": running.id, "sandbox-name": running.name, "isolation-role": "supervisor"}
    container = docker("create", *(f"--label=openshell.ai/{key}={value}" for key, value in labels.items()), agent_image)
    yield container
    docker("rm", container)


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
    as_0_0_85(cli)
    assert stop_start_back_up_and_restore(nemo, running) == "0.0.85"


def test_0_1_is_read_with_its_pages_and_its_two_containers(nemo, running, supervisor, cli):
    as_0_1(cli)
    assert stop_start_back_up_and_restore(nemo, running) == "0.1.7"
    assert cli.count("sandbox stop") == 2
    assert inspect(supervisor)["State"]["Status"] == "created"


@pytest.mark.parametrize("leaves_error", [True, False])
@pytest.mark.sweep
def test_0_1_is_taken_out_of_error_by_a_stop_and_a_start_or_else_saved(nemo, running, cli, leaves_error):
    as_0_1(cli)
    docker("stop", container := running.containers()[0])
    steps.reach(running, "Error")
    if leaves_error:
        accepted = f"docker start {container}; until {REAL}; do sleep 0.2; done; exit"
        cli.on("sandbox stop", f"export DOCKER_HOST={nemo.env.get('DOCKER_HOST', '')}; {accepted}")
        assert nemo.ok("sandbox_recover", health=AT_ONCE).verbs == ["start", "start-forward"]
    else:
        assert nemo.fails("rebuild-required", "sandbox_recover", allow_rebuild=True).verbs == ["start", "save"]
        assert inspect(container)["State"]["Status"] == "exited"


@pytest.mark.parametrize("version", ["0.0.104", "0.0.117", "0.0.0", "nightly"])
@pytest.mark.sweep
def test_where_no_recreate_is_known_to_be_safe_the_state_is_saved_and_nothing_stops(nemo, sandbox, cli, version):
    claim_version(cli, version)
    before = inspect(sandbox.containers()[0])["State"]
    assert only(nemo.ok("sandbox_info"))["plan"] == ["save"]
    assert nemo.fails("openshell-version-unsupported", "sandbox_recover", allow_rebuild=True).verbs == ["save"]
    assert [inspect(container)["State"] for container in sandbox.containers()] == [before]


def test_a_cli_that_is_too_old_for_its_gateway_is_refused(nemo, sandbox, cli):
    cli.on("--version", "echo openshell 0.0.99; exit", always=True)
    result = nemo.fails("openshell-version-unsupported", "sandbox", state="stopped")
    assert "CLI is 0.0.99" in result["msg"]
    assert result["changed"] is False
