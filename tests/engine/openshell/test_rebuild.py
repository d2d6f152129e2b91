"""The rebuild, for an Error that no revive may fix. These run on the stand-in, and for real in the live tier."""

import json
import shutil

import pytest
from support import collection
from support.containers.images import sandbox_image
from support.containers.plain import docker, inspect, shell, tree
from support.containers.proxy import kill_before
from support.openshell import steps
from support.openshell.scripted import KILL_CALLER, REAL, failure
from support.openshell.steps import break_into_error
from support.scenes import AT_ONCE, HELPER, MEMORY, MEMORY_FILE, POLICY, install, only, recalled, remember, succeeded
from support.waiting import free_port, wait_until

# Their rows have no fingerprint, so a rebuild of ours is one that NemoClaw accepts.
pytestmark = pytest.mark.august

SECRET = "Zq81mXp0Lk27vBn4Rt65"


@pytest.fixture
def make(final_gateway, agent_image, name, nemo):
    nemo.options["allow_revive"] = False

    def create(**options):
        sandbox = final_gateway.create_sandbox(name, agent_image, **{"started": True, **options})
        remember(sandbox.containers()[0])
        return sandbox

    yield create
    final_gateway.delete_sandbox(name)


@pytest.fixture
def aimed_at(final_gateway):
    return final_gateway


def containers_called(sandbox):
    return sandbox.gateway.containers(f"openshell.ai/sandbox-name={sandbox.name}")


def rebuild(nemo, **options):
    return nemo.attempt("sandbox_recover", allow_rebuild=True, health=AT_ONCE, **options)


def no_rehearsal_is_left(gateway):
    return "lifeboat-" not in gateway.run("sandbox", "list", "-o", "json").stdout


def test_a_rebuilt_sandbox_keeps_its_backups_its_excluded_files_and_its_users_forwards(nemo, make, final_gateway):
    sandbox, port = make(), free_port()
    earlier = nemo.ok("sandbox_backup")["backup"]["id"]
    final_gateway.run("forward", "start", "--background", str(port), sandbox.name)
    shell(sandbox.containers()[0], f"echo later > {MEMORY_FILE}")
    shell(sandbox.containers()[0], "echo upload > /sandbox/a.upload")
    break_into_error(sandbox)

    assert "rebuild" in rebuild(nemo, excludes=["*.upload"]).verbs

    assert [
        line
        for line in final_gateway.run("forward", "list").stdout.splitlines()
        if f" {port} " in line and "running" in line
    ]
    (new,) = containers_called(sandbox)
    assert shell(new, "cat /sandbox/a.upload") == "upload"
    assert only(nemo.ok("sandbox_info"))["last_backup"]["id"] == earlier
    assert nemo.ok("sandbox_restore", container_id=new, check=True)["backup"]["kind"] == "transaction"
    nemo.ok("sandbox_restore", container_id=new, backup_id=earlier, health=AT_ONCE)
    assert shell(new, f"cat {MEMORY_FILE}") == MEMORY


def test_a_sandbox_in_error_is_saved_and_then_needs_a_rebuild(nemo, make):
    sandbox = make()
    docker("start", container := break_into_error(sandbox))
    assert only(nemo.ok("sandbox_info"))["plan"] == ["save"]
    assert only(nemo.ok("sandbox_info", allow_rebuild=True))["plan"] == ["save", "rebuild", "start-forward"]

    result = nemo.fails("rebuild-required", "sandbox_recover")

    (backup,) = nemo.ok("sandbox_backup_info", verify=True)["backups"]
    assert result.verbs == ["save"]
    assert backup["path"] in result.warned
    assert backup["verified"] is True
    assert sandbox.containers() == [container]
    assert inspect(container)["State"]["Running"] is True
    assert not nemo.fails("rebuild-required", "sandbox")["changed"]


def test_the_collection_always_stops_a_sandbox_through_openshell(nemo, make, final_gateway):
    sandbox = make()
    nemo.ok("sandbox_backup")
    with final_gateway.watch(sandbox.name) as seen:
        for state in ("stopped", "started", "restarted"):
            nemo.ok("sandbox", state=state, health=AT_ONCE)
        shell(container := sandbox.containers()[0], f"rm {MEMORY_FILE}")
        nemo.ok("sandbox_restore", container_id=container, health=AT_ONCE)
    assert "Error" not in seen.phases
    assert recalled(sandbox.port) == MEMORY


def test_a_rebuild_keeps_the_state_and_all_that_the_sandbox_was_created_with(
    volume, nemo, make, cli, final_gateway, tmp_path
):
    gateway, name = final_gateway, nemo.options.pop("name")
    gateway.run("provider", "create", "--name", name, "--type", "generic", "--credential", "API_KEY=unused")
    (policy := tmp_path / "policy").write_text(json.dumps(POLICY))
    mounts = [{"type": "volume", "source": volume, "target": "/data", "read_only": False}]
    mounts.append({"type": "tmpfs", "target": "/scratch", "size_bytes": 2**20, "mode": 0o700})
    flags = ["--policy", policy, "--provider", name, "--no-auto-providers", "--label", "team=a", "--env", "A=b {{ c }}"]
    flags += ["--cpu", "1500m", "--memory", "256Mi", "--driver-config-json", json.dumps({"docker": {"mounts": mounts}})]
    sandbox = make(flags=[*flags, "--no-credential-warnings", "--env", f"API_TOKEN={SECRET}"])
    nemo.ok("sandbox_backup", name=name, label="before")
    gateway.run("settings", "set", name, "--key", "ocsf_json_enabled", "--value", "true")
    gateway.run("service", "expose", name, 8080, "web")
    shell(sandbox.containers()[0], "echo shared > /data/file; rm /sandbox/SHIPPED.md")

    def described(container):
        record = json.loads(gateway.run("sandbox", "get", name, "-o", "json").stdout)
        settings = json.loads(gateway.run("settings", "get", name, "--json").stdout)["settings"]
        tables = [gateway.run(*words, "list", name).stdout for words in (["sandbox", "provider"], ["service"])]
        found = inspect(container)
        variables = sorted(entry for entry in found["Config"]["Env"] if sandbox.id not in entry and "_ID=" not in entry)
        limits = [found["HostConfig"][key] for key in ("NanoCpus", "Memory", "Mounts")]
        files = [tree(container, path) for path in ("/sandbox", "/data")]
        return record["labels"], record["policy"], settings, tables, variables, limits, found["Image"], files

    before = described(old := break_into_error(sandbox))
    variables = {"lifeboat_allow_rebuild": True, "lifeboat_options": {"health": AT_ONCE}}
    assert "planned (save, rehearse, rebuild)" in nemo.playbook("recover", "--check", **variables).stdout
    assert containers_called(sandbox) == [old]

    run = nemo.playbook("recover", **variables)

    assert succeeded(run)["changed"] == 1
    assert "repaired (save, rehearse, rebuild, start-forward)" in run.stdout
    (new,) = containers_called(sandbox)
    assert new != old
    assert described(new) == before
    assert recalled(sandbox.port) == MEMORY
    assert "deleted for a rebuild" in nemo.ok("sandbox_backup_info", name=name)["backups"][0]["held"]
    assert rebuild(nemo)["changed"] is False
    assert no_rehearsal_is_left(gateway)
    assert steps.execute(sandbox, "echo $API_TOKEN").stdout == f"{SECRET}\n"
    journals = [(directory / "journal.json").read_text() for directory in collection.journal_folders(name)]
    assert SECRET not in json.dumps([run.stdout, cli.calls(), journals])
    earlier = {"name": name, "container_id": new, "backup_id": "before", "allow_other_identity": True}
    assert nemo.ok("sandbox_restore", check=True, **earlier)["backup"]["label"] == "before"


def test_no_agent_runs_before_the_state_is_back(volume, nemo, final_gateway, agent_image, name, tmp_path):
    nemo.options["allow_revive"] = False
    (policy := tmp_path / "policy").write_text(json.dumps(POLICY))
    mounts = json.dumps(
        {"docker": {"mounts": [{"type": "volume", "source": volume, "target": "/data", "read_only": False}]}}
    )
    docker(
        "run",
        "--rm",
        "--user=0",
        f"--volume={volume}:/data",
        agent_image,
        "sh",
        "-c",
        "touch /data/db; chmod 666 /data/db",
    )
    first_boot = (
        "[ -e /sandbox/initialised ] || { echo fresh > /data/db; touch /sandbox/initialised; }; exec sleep 9999"
    )
    flags = ["--policy", policy, "--driver-config-json", mounts, "--no-tty", "--detach"]
    final_gateway.run("sandbox", "create", "--name", name, "--from", agent_image, *flags, "--", "sh", "-c", first_boot)
    try:
        (old,) = final_gateway.containers(label := f"openshell.ai/sandbox-name={name}")
        shell(old, "until [ -e /sandbox/initialised ]; do sleep 0.1; done; echo precious > /data/db")
        docker("stop", old)
        wait_until(lambda: final_gateway.phase(name) == "Error", "the phase Error")
        assert rebuild(nemo).verbs == ["save", "rehearse", "rebuild"]
        assert shell(*final_gateway.containers(label), "cat /data/db") == "precious"
    finally:
        final_gateway.delete_sandbox(name)


def test_where_the_database_cannot_be_written_a_rebuild_that_is_allowed_goes_ahead(nemo, make, final_gateway):
    break_into_error(make())
    nemo.options["allow_revive"] = True
    mode = final_gateway.database.stat().st_mode
    final_gateway.database.chmod(0o400)
    try:
        assert only(nemo.ok("sandbox_info", allow_rebuild=True))["plan"] == ["save", "rebuild", "start-forward"]
    finally:
        final_gateway.database.chmod(mode)


@pytest.mark.parametrize("named", ["CDI support", "CpuShares"])
@pytest.mark.sweep
def test_a_rebuild_that_could_not_be_exact_deletes_nothing(nemo, make, cli, final_gateway, named):
    sandbox = make()
    if named == "CpuShares":
        docker("update", "--cpu-shares=77", sandbox.containers()[0])
    else:
        cli.on("sandbox create", failure("docker GPU sandboxes require Docker CDI support"))
    old = break_into_error(sandbox)
    result = rebuild(nemo)
    assert result.code == "rebuild-refused", result
    assert named in result["msg"], result
    assert result.verbs[0] == "save", result
    assert sandbox.containers() == [old]
    assert no_rehearsal_is_left(final_gateway)


def test_someone_elses_sandbox_of_that_name_ends_the_rebuild_and_is_not_touched(
    nemo, make, cli, final_gateway, agent_image
):
    break_into_error(sandbox := make())
    cli.on(f"sandbox create --name={sandbox.name}", failure("no space left on device"))
    assert rebuild(nemo).code == "rebuild-failed"
    (theirs,) = final_gateway.create_sandbox(sandbox.name, agent_image, started=True).containers()
    before = inspect(theirs)["State"]["StartedAt"], tree(theirs, "/sandbox")

    result = nemo.fails("rebuild-failed", "sandbox_recover")

    assert "allow_other_identity" in result["error"]["hint"]
    assert containers_called(sandbox) == [theirs]
    assert (inspect(theirs)["State"]["StartedAt"], tree(theirs, "/sandbox")) == before
    nemo.ok("sandbox_restore", container_id=theirs, allow_other_identity=True, health=AT_ONCE)
    assert shell(theirs, f"cat {MEMORY_FILE}") == MEMORY


def test_a_second_name_for_the_gateway_does_not_get_round_nemoclaw(nemo, make, final_gateway):
    old = break_into_error(sandbox := make(row={"lifecycleLiveIdentityFingerprint": "ab" * 32}))
    known = final_gateway.directory / "config/openshell/gateways"
    metadata = json.loads((known / final_gateway.name / "metadata.json").read_text())
    (known / "alias").mkdir()
    (known / "alias/metadata.json").write_text(json.dumps({**metadata, "name": "alias"}))
    try:
        assert rebuild(nemo, gateway="alias").code == "rebuild-required"
        assert sandbox.containers() == [old]
    finally:
        shutil.rmtree(known / "alias")


@pytest.mark.sweep
@pytest.mark.parametrize(
    "moment", ["before-the-deletion", "after-the-deletion", "after-the-creation", "in-the-restore", "in-the-swap"]
)
def test_a_rebuild_that_is_killed_is_given_up_or_finished(nemo, make, cli, proxy, moment):
    sandbox = make()
    state = tree(old := break_into_error(sandbox), "/sandbox")
    nemo.options["docker_host"] = proxy.url
    if moment.startswith("in-the"):
        proxy.on("PUT /containers/" if "restore" in moment else "/rename", kill_before)
    else:
        words = f"sandbox create --name={sandbox.name}" if "creation" in moment else f"sandbox delete {sandbox.name}"
        cli.on(words, KILL_CALLER if "before" in moment else f"{REAL}; {KILL_CALLER}")
    assert rebuild(nemo).code == "transaction-abandoned"
    assert only(nemo.ok("sandbox_info", name=None))["plan"] == ["settle"]

    result = nemo.attempt("sandbox_recover", name=None, health=AT_ONCE)

    (container,) = containers_called(sandbox)
    assert result.verbs[0] == "settle"
    assert tree(container, "/sandbox") == state
    if "before" in moment:
        assert result.code == "rebuild-required"
        assert container == old
    else:
        assert result.code is None, result
        assert recalled(sandbox.port) == MEMORY, result


def test_a_creation_that_fails_after_the_deletion_is_taken_up_by_the_next_run(nemo, make, cli):
    break_into_error(sandbox := make())
    cli.on(f"sandbox create --name={sandbox.name}", failure("no space left on device"))
    result = rebuild(nemo)
    assert result.code == "rebuild-failed"
    assert str(nemo.options["store"]) in result["error"]["hint"]
    assert nemo.ok("sandbox_recover", health=AT_ONCE).verbs[0] == "settle"
    assert recalled(sandbox.port) == MEMORY


def test_a_deletion_that_finds_the_sandbox_gone_does_not_end_the_rebuild(nemo, make, cli):
    break_into_error(sandbox := make())
    # The real gateway drops the record a moment after it has answered.
    cli.on(f"sandbox delete {sandbox.name}", f"{REAL}; sleep 2; {failure('sandbox not found')}")
    result = rebuild(nemo)
    assert result.code is None, result["msg"]
    assert recalled(sandbox.port) == MEMORY


def test_a_rebuild_waits_until_the_deleted_record_has_given_up_the_name(nemo, make, final_gateway, monkeypatch):
    if final_gateway.live:
        pytest.skip("only the stand-in can be made to keep a record")
    break_into_error(sandbox := make())
    with monkeypatch.context() as patch:
        patch.setattr(final_gateway, "record_lingers", 2)
        result = rebuild(nemo)
    assert result.code is None, result["msg"]
    assert recalled(sandbox.port) == MEMORY
    assert no_rehearsal_is_left(final_gateway)


def test_with_no_revive_a_recreate_needs_allow_rebuild_and_is_one_call(nemo, make, final_gateway):
    sandbox = make(started=False)
    (old,) = sandbox.containers()
    assert nemo.fails("rebuild-required", "sandbox_recover").verbs == ["save"]
    nemo.fails("invalid-input", "sandbox_recreate", container_id=old, state="staged", allow_rebuild=True)
    name = nemo.options.pop("name")
    with final_gateway.watch(name) as seen:
        variables = {"lifeboat_allow_rebuild": True, "lifeboat_options": {"health": AT_ONCE}}
        succeeded(nemo.playbook("recreate", lifeboat_names=[name], **variables))
    (new,) = sandbox.containers()
    assert new != old
    assert "Error" not in seen.phases
    assert recalled(sandbox.port) == MEMORY


@pytest.mark.parametrize(("fault", "needs_rebuild"), [("workload-exits", True), ("supervisor-exits", False)])
@pytest.mark.sweep
def test_a_failed_replacement_is_undone_by_a_rebuild_only_if_it_left_the_sandbox_in_error(
    nemo, make, client, image_tag, fault, needs_rebuild
):
    sandbox = make()
    steps.forward(sandbox)
    state, image = tree(old := sandbox.containers()[0], "/sandbox"), inspect(old)["Image"]
    broken = sandbox_image(client, image_tag(fault), fault=fault)
    result = nemo.attempt("sandbox_recreate", container_id=old, image=broken, allow_rebuild=True, timeout=15)
    assert result["transaction"]["state"] == "rolled_back", result
    assert result.code != "rollback-failed", result
    assert ("rebuild" in result.verbs) is needs_rebuild, result.verbs
    (now,) = containers_called(sandbox)
    assert inspect(now)["Image"] == image
    assert tree(now, "/sandbox") == state
    assert steps.phase(sandbox) == "Ready"
    assert recalled(sandbox.port) == MEMORY


def test_an_agent_restart_that_ends_the_sandbox_comes_after_a_backup_and_before_a_revive(nemo, make):
    sandbox = make()
    shell(container := sandbox.containers()[0], f"cp {HELPER} {HELPER}.real; touch /dev/sick")
    fatal = '[ "$1" = probe ] || { kill $(pidof nemoclaw-start); sleep 5; }; echo GATEWAY_HEALTH_TIMEOUT >&2; exit 1'
    install(container, HELPER, f'[ -e /dev/sick ] || exec {HELPER}.real "$@"; {fatal}')
    result = nemo.ok("sandbox_recover", timeout=8, allow_revive=True, health=AT_ONCE)
    assert result.verbs[:2] == ["save", "recover-agent"]
    assert "revive" in result.verbs
    assert recalled(sandbox.port) == MEMORY


def test_hermes_without_the_helper_is_restarted_through_openshell_and_not_by_itself(nemo, make, final_gateway):
    sandbox = make()
    final_gateway.update_row(sandbox.name, agent="hermes", hermesApiPort=free_port())
    shell(sandbox.containers()[0], f"rm {HELPER}")
    assert only(nemo.ok("sandbox_info"))["plan"] == ["restart", "start-forward"]
