"""The way out of Error on OpenShell 0.0.111 to 0.0.116. These run on the stand-in, and for real in the live tier."""

import base64
import json
import shlex
import stat

import pytest
from support import collection
from support.containers.images import sandbox_image
from support.containers.plain import docker, inspect, shell, tree
from support.openshell import steps
from support.openshell.protos import is_sound, phase_name, phase_number, sandbox_message
from support.openshell.scripted import REAL
from support.openshell.steps import break_into_error
from support.scenes import AT_ONCE, MEMORY, MEMORY_FILE, install, only, recalled, remember, succeeded
from support.waiting import wait_until

SECRET = "Zq81mXp0Lk27vBn4Rt65"
START = "/usr/local/bin/nemoclaw-start"


@pytest.fixture
def aimed_at(final_gateway):
    return final_gateway


@pytest.fixture
def make(final_gateway, agent_image, name, nemo):
    def create(**options):
        sandbox = final_gateway.create_sandbox(name, agent_image, **options)
        remember(sandbox.containers()[0])
        return sandbox

    yield create
    final_gateway.delete_sandbox(name)


def recover(nemo, **options):
    return nemo.attempt("sandbox_recover", health=AT_ONCE, **options)


def started_at(container):
    return inspect(container)["State"]["StartedAt"]


def end_main_process(sandbox, signal):
    # Detached, since the command can die with the container before it has exited.
    docker("exec", "--detach", container := sandbox.containers()[0], "killall", f"-{signal}", "nemoclaw-start")
    steps.reach(sandbox, "Error")
    wait_until(lambda: not inspect(container)["State"]["Running"], "the container to exit")


def test_the_playbook_revives_a_sandbox_with_no_variables_and_is_idempotent(nemo, make, final_gateway, new_sandbox):
    neighbour = new_sandbox(final_gateway, agent=None)
    sandbox = make(flags=["--no-credential-warnings", "--env", f"API_TOKEN={SECRET}"])
    state, neighbours_run = tree(*sandbox.containers(), "/sandbox"), started_at(*neighbour.containers())
    container = break_into_error(sandbox, "restart")
    variables = {"lifeboat_names": [nemo.options.pop("name")], "lifeboat_options": {"health": AT_ONCE}}

    run = nemo.playbook("recover", "-vvv", "--diff", **variables)

    assert succeeded(run)["changed"] == 1
    assert "repaired (revive, start-forward)" in run.stdout
    assert sandbox.containers() == [container]
    assert tree(container, "/sandbox") == state
    assert recalled(sandbox.port) == MEMORY
    assert steps.phase(neighbour) == "Ready"
    assert started_at(*neighbour.containers()) == neighbours_run
    assert recover(nemo, name=sandbox.name)["changed"] is False
    assert is_sound(final_gateway.database)
    (backup,) = nemo.ok("sandbox_backup_info", name=sandbox.name, verify=True)["backups"]
    assert backup["consistency"] == "cold"
    assert backup["verified"] is True

    (directory,) = collection.journal_folders(sandbox.name)
    copy = directory / "record-before-revive.json"
    payload = json.loads(copy.read_text())["payload"]
    stored = sandbox_message(base64.b64decode(payload))
    assert phase_name(stored.status.phase) == "Error"
    assert stored.spec.environment["API_TOKEN"] == SECRET
    assert stat.S_IMODE(copy.stat().st_mode) == 0o600
    shown = run.stdout + "".join(file.read_text() for file in directory.iterdir() if file != copy)
    assert SECRET not in shown
    assert payload[:40] not in shown


@pytest.mark.parametrize("cause", ["stop", "kill", "pause", "main-process-killed", "main-process-exits"])
@pytest.mark.sweep(share=2)
def test_a_sandbox_in_error_is_revived_unchanged_whatever_the_cause(nemo, make, final_gateway, new_sandbox, cause):
    neighbour, sandbox = new_sandbox(final_gateway, agent=None), make()
    (container,) = sandbox.containers()
    state, neighbours_run = tree(container, "/sandbox"), started_at(*neighbour.containers())
    if cause.startswith("main"):
        end_main_process(sandbox, "KILL" if "killed" in cause else "TERM")
    else:
        break_into_error(sandbox, cause)

    result = recover(nemo)

    assert result.code is None, result
    assert result.verbs == ["revive", "start-forward"], result
    assert sandbox.containers() == [container]
    assert tree(container, "/sandbox") == state
    assert recalled(sandbox.port) == MEMORY
    assert steps.phase(neighbour) == "Ready"
    assert started_at(*neighbour.containers()) == neighbours_run


def test_the_plan_and_check_mode_show_a_revive_and_the_option_forbids_it(nemo, make, store):
    sandbox = make()
    run = started_at(container := break_into_error(sandbox, "restart"))
    described = only(nemo.ok("sandbox_info"))
    assert described["plan"] == ["revive", "start-forward"]
    assert described["error"]["code"] == "sandbox-not-ready"
    assert recover(nemo, check=True).verbs == described["plan"]
    assert not store.exists()
    assert only(nemo.ok("sandbox_info", allow_revive=False))["plan"] == ["save"]

    own = {"lifeboat_sandboxes": [{"name": nemo.options.pop("name"), "allow_revive": True}]}
    forbidden = nemo.playbook("start", lifeboat_allow_revive="false", **own)

    assert forbidden.returncode == 2, forbidden.stdout
    assert "[rebuild-required]" in forbidden.stdout, forbidden.stdout
    assert steps.phase(sandbox) == "Error"
    assert started_at(container) == run
    assert inspect(container)["State"]["Running"] is True
    assert nemo.ok("sandbox", name=sandbox.name, health=AT_ONCE).verbs == described["plan"]


def test_a_job_that_has_finished_is_run_again_only_on_request(nemo, make):
    job = make(agent=None, started=True)
    container = break_into_error(job, "stop")
    assert inspect(container)["State"]["ExitCode"] == 0
    assert recover(nemo).verbs == ["revive"]
    job.await_agent()
    end_main_process(job, "TERM")
    run = started_at(container)

    result = recover(nemo, allow_rebuild=True)

    assert only(result)["outcome"] == "stopped"
    assert result["changed"] is False
    assert started_at(container) == run
    assert nemo.ok("sandbox", health=AT_ONCE).verbs == ["revive"]
    assert steps.phase(job) == "Ready"


def test_a_sandbox_in_error_that_was_stopped_on_purpose_stays_down(nemo, make):
    break_into_error(sandbox := make(), "restart")
    nemo.ok("sandbox", state="stopped")
    assert only(recover(nemo))["outcome"] == "stopped"
    assert steps.phase(sandbox) == "Error"


def test_a_sandbox_that_returns_to_error_gets_one_revive_a_run_under_back_off(nemo, make):
    sandbox = make()
    install(sandbox.containers()[0], f"{START}.new", "echo boot >> /sandbox/boots; sleep 0.5; exit 3")
    shell(sandbox.containers()[0], f"mv {START}.new {START}")
    container = break_into_error(sandbox, "kill")

    result = nemo.fails("rebuild-required", "sandbox_recover", health={"settle": 3}, backoff={})

    assert result["error"]["reason"] == "revive-failed"
    assert result.verbs.count("revive") == 1
    assert "exited with status 3" in result["msg"]
    assert "commands" not in result["error"]
    assert only(recover(nemo, backoff={}))["error"]["code"] == "backing-off"
    assert docker("cp", f"{container}:/sandbox/boots", "-").count("boot\n") == 1


def test_a_restore_recovers_a_sandbox_whose_files_keep_it_in_error(nemo, make):
    sandbox = make()
    (container,) = sandbox.containers()
    shell(container, f"cp {START} {START}.real")
    install(container, f"{START}.new", f"[ -e {MEMORY_FILE} ] || exit 3; exec {START}.real")
    shell(container, f"mv {START}.new {START}")
    good = nemo.ok("sandbox_backup")["backup"]["id"]
    shell(container, f"rm {MEMORY_FILE}")
    break_into_error(sandbox, "kill")
    options = {"container_id": container, "backup_id": good, "health": AT_ONCE}

    planned, done = [nemo.ok("sandbox_restore", check=check, **options) for check in (True, False)]

    assert planned.verbs == done.verbs == ["restore", "revive", "start-forward"]
    assert recalled(sandbox.port) == MEMORY
    break_into_error(sandbox, "kill")
    assert nemo.ok("sandbox_restore", force=True, **options).verbs == ["revive", "start-forward"]


def test_a_start_that_ends_in_error_is_followed_by_a_revive(nemo, make):
    sandbox = make()
    (container,) = sandbox.containers()
    shell(container, f"cp {START} {START}.real")
    install(container, f"{START}.new", f"[ -e /sandbox/once ] && exec {START}.real; touch /sandbox/once; exit 3")
    shell(container, f"mv {START}.new {START}")

    result = nemo.ok("sandbox", state="restarted", health={"settle": 1})

    assert result.verbs[0] == "restart"
    assert result.verbs.count("revive") == 1
    assert recalled(sandbox.port) == MEMORY


@pytest.mark.parametrize("module", ["sandbox_recover", "sandbox_recreate"])
@pytest.mark.sweep
def test_a_good_start_that_the_gateway_takes_for_a_failure_is_made_again(nemo, make, cli, module):
    old = break_into_error(sandbox := make(), "kill")
    # This is what a reconcile inside the start leaves: the phase is Error, and the workload runs.
    error = sandbox_message(status={"phase": phase_number("Error")}).SerializeToString().hex()
    edit = f"payload = CAST(payload || x'{error}' AS BLOB), resource_version = resource_version + 1"
    script = f"PRAGMA busy_timeout = 5000; UPDATE objects SET {edit} WHERE id = '{sandbox.id}'"
    cli.on("sandbox start", f"{REAL}; {shlex.join(['sqlite3', str(sandbox.gateway.database), script])}; exit")

    nemo.ok(module, container_id=old, health=AT_ONCE)

    assert cli.count("sandbox start") > 1
    assert recalled(sandbox.port) == MEMORY


def test_a_recreate_runs_in_steps_and_needs_no_rebuild(nemo, make, final_gateway):
    sandbox = make()
    (old,) = sandbox.containers()
    assert only(nemo.ok("sandbox_info"))["recreate"] == "in-steps"
    with final_gateway.watch(sandbox.name) as seen:
        for state in ("prepared", "staged", "proven", "committed"):
            nemo.ok("sandbox_recreate", container_id=old, state=state, health=AT_ONCE)
    (new,) = sandbox.containers()
    assert new != old
    assert "Error" not in seen.phases
    assert recalled(sandbox.port) == MEMORY


def test_a_recreate_replaces_a_sandbox_in_error(nemo, make):
    options = {"container_id": break_into_error(sandbox := make(), "kill"), "health": AT_ONCE}
    planned, done = [nemo.ok("sandbox_recreate", check=check, **options) for check in (True, False)]
    assert planned.verbs == done.verbs
    assert "revive" in done.verbs
    assert sandbox.containers() == [done["transaction"]["new_id"]]
    assert recalled(sandbox.port) == MEMORY


@pytest.mark.parametrize(
    ("fault", "phase"),
    [
        ("workload-exits", "Ready"),
        *(
            pytest.param(*case, marks=pytest.mark.sweep)
            for case in [
                ("workload-exits", "Stopped"),
                ("supervisor-exits", "Ready"),
                ("supervisor-never-connects", "Ready"),
            ]
        ),
    ],
)
@pytest.mark.sweep
def test_a_failed_replacement_is_rolled_back(nemo, make, client, image_tag, fault, phase):
    sandbox = make()
    steps.forward(sandbox) if phase == "Ready" else steps.stop(sandbox)
    state = tree(old := sandbox.containers()[0], "/sandbox")
    broken = sandbox_image(client, image_tag(fault), fault=fault)

    result = nemo.attempt("sandbox_recreate", container_id=old, image=broken, timeout=10)

    assert result["transaction"]["state"] == "rolled_back", result
    assert result.code in ("sandbox-not-ready", "agent-unhealthy"), result
    assert "rebuild" not in result.verbs, result
    assert sandbox.containers() == [old]
    assert tree(old, "/sandbox") == state
    assert steps.phase(sandbox) == phase
    assert phase == "Stopped" or recalled(sandbox.port) == MEMORY


@pytest.mark.august
def test_a_keepalive_in_error_is_revived_and_then_given_its_start_command(nemo, make):
    old = break_into_error(sandbox := make(), "restart")
    assert only(nemo.ok("sandbox_info"))["plan"] == ["revive", "recreate", "start-forward"]
    result = recover(nemo)
    assert result.code is None, result
    assert result.verbs[:2] == ["revive", "stop"], result
    assert sandbox.containers() != [old]
    assert recalled(sandbox.port) == MEMORY
