"""Backup, restore, rebuild and `create` on OpenShell 0.1, where a sandbox cannot be cloned or created stopped."""

import gzip
import json
import shutil
from pathlib import Path

import pytest
from support.collection import forget
from support.containers.images import build_image
from support.containers.plain import docker, inspect
from support.openshell.scripted import KILL_CALLER, REAL, Scripted
from support.scenes import MEMORY, MEMORY_FILE, POLICY, only, remember
from support.standin.two_containers.driver import CHANNEL_KEY
from support.storage.backups import saved_files

pytestmark = pytest.mark.usefixtures("only_through_the_gateway")
SECRET, ARGUMENT = "s3cr3t-of-a-variable", 'it\'s a \\n "secret" $HOME\nof an argument'
# It leaves a mark in the user's volume if it ever runs without its memory.
AGENT = ["sh", "-c", f'printf %s "$0" > /tmp/argument; test -e {MEMORY_FILE} || touch /data/empty; sleep inf', ARGUMENT]


@pytest.fixture
def cli(gateway, lifeboat, tmp_path):
    lifeboat.options["openshell"] = (scripted := Scripted(gateway, tmp_path)).path
    return scripted


@pytest.fixture
def elaborate(gateway, client, name, todays_image, tmp_path):
    """Create a sandbox with all that can be chosen, and its workspace on a volume that OpenShell deletes with it."""
    gateway.persists_workspace = gateway.allows_driver_config = True
    client.create_volume(name, labels={"openshell.ai/sandbox-attachable-workspace": "default"})
    (tmp_path / "policy").write_text(json.dumps(POLICY))
    mounts = {"docker": {"mounts": [{"type": "volume", "source": name, "target": "/data", "read_only": False}]}}
    flags = [f"--driver-config-json={json.dumps(mounts)}", f"--policy={tmp_path}/policy", f"--env=TOKEN={SECRET}"]
    flags += ["--cpu=1500m", "--memory=256Mi", "--label=team=a", "--annotation=note=a b", "--restart-policy=on-failure"]
    for provider in ("p1", "p2", "p3"):
        gateway.run("provider", "create", "--name", provider, "--type", "generic")
        flags.append(f"--provider={provider}")
    sandbox = gateway.create(name, todays_image, *flags, command=AGENT)
    for words in (["80"], ["81", "api", "--authorization-mode=bearer-passthrough"], ["82", "web"]):
        gateway.run("service", "expose", name, *words)
    gateway.run("settings", "set", name, "--key=ocsf_json_enabled", "--value=true")
    docker("exec", "--user=sandbox", sandbox.workload, "mkdir", "-p", str(Path(MEMORY_FILE).parent))
    remember(sandbox.workload)
    docker("run", "--rm", "--network=none", "--user=0", f"--volume={name}:/data", todays_image, "chmod", "777", "/data")
    sandbox.execute("sh", "-c", "echo shared > /data/file")
    yield sandbox
    gateway.remove_all()
    docker("volume", "rm", "--force", name)


def outline(gateway, name):
    """Return all that a sandbox was created with, and its memory."""
    (record,) = (each for each in gateway.records() if each.name == name)
    sandbox = gateway.sandbox(name)
    kept = {key: getattr(record, key) for key in ("policy", "providers", "settings", "services", "annotations")}
    limits = {key: inspect(sandbox.workload)["HostConfig"][key] for key in ("NanoCpus", "Memory")}
    script = "until [ -e /tmp/argument ]; do sleep 0.1; done; ls /data; echo $TOKEN"
    script += f"; cat /tmp/argument {MEMORY_FILE} /data/*"
    return kept, limits, record.restart_policy, record.labels["team"], sandbox.execute("sh", "-c", script).stdout


def test_the_channel_is_never_saved_or_written(lifeboat, sandbox):
    remember(sandbox.workload)
    backup = lifeboat.ok("sandbox_backup", outside_changes="carry")["backup"]
    assert CHANNEL_KEY not in b"".join(file.read_bytes() for file in Path(backup["path"]).iterdir())
    assert list(saved_files(backup)) == [MEMORY_FILE[1:], "sandbox/SHIPPED.md"]
    assert "never saved" in lifeboat.fails("state-path-invalid", "sandbox_backup", paths=["/.openshell/channel"])["msg"]
    sandbox.sh(f"rm {MEMORY_FILE}")
    restored = lifeboat.ok("sandbox_restore", container_id=sandbox.workload)
    assert (restored["changes"]["added"], restored["changes"]["removed"]) == ([MEMORY_FILE], [])
    assert lifeboat.fails("openshell-version-unsupported", "sandbox_recreate", container_id=sandbox.workload)


def test_the_state_is_where_the_image_works_and_in_its_volumes(lifeboat, gateway, client, name, image_tag):
    changes = ["WORKDIR /sandbox/app", "VOLUME /sandbox/cache"]
    build_image(
        client, image := image_tag("workdir"), files={"/sandbox/app/a": "", "/sandbox/cache/a": ""}, changes=changes
    )
    sandbox = gateway.create(name, image)
    sandbox.execute("sh", "-c", "echo one > a; echo two > ../cache/a")
    assert lifeboat.ok("sandbox_backup")["backup"]["paths"] == ["/sandbox/app", "/sandbox/cache"]
    check = {"command": ["grep", "one", "a"], "settle": 0}
    assert lifeboat.ok("sandbox_drill", start=True, health=check, docker_host=None)["drill"]["healthy_by"]
    sandbox.run("sandbox", "delete", name)
    lifeboat.ok("sandbox_restore", create=True)
    assert gateway.sandbox(name).execute("cat", "a", "../cache/a").stdout == "one\ntwo\n"


def test_a_backup_follows_the_definition_and_keeps_the_last_one_while_the_gateway_is_down(lifeboat, gateway, sandbox):
    assert [lifeboat.ok("sandbox_backup")["changed"] for _run in range(2)] == [True, False]
    gateway.run("service", "expose", sandbox.name, "80")
    assert lifeboat.ok("sandbox_backup")["changed"]
    remember(sandbox.workload)
    with gateway.down():
        result = lifeboat.ok("sandbox_backup")
    assert "as they were in backup" in result.warned
    (file,) = Path(result["backup"]["path"]).glob("sandbox.json")
    assert json.loads(file.read_text())["recipe"]["services"] == {"-": "80"}
    file.write_text("{}")
    del lifeboat.options["health"]
    assert not lifeboat.ok("sandbox_backup_info", verify=True)["backups"][0]["verified"]


@pytest.mark.parametrize("gateway", ["0.1.3"], indirect=True)
def test_a_rebuild_keeps_all_and_runs_nothing_on_empty_state(lifeboat, gateway, elaborate, name, cli):
    before, ids = outline(gateway, name), {elaborate.id}
    # The second starts from a sandbox that a rebuild has made.
    for _rebuild in range(2):
        docker("kill", (sandbox := gateway.sandbox(name)).supervisor)
        sandbox.reach("Error")
        assert lifeboat.ok("sandbox_recover", allow_rebuild=True).verbs == ["save", "rehearse", "rebuild"]
        assert outline(gateway, name) == before
        ids.add(gateway.sandbox(name).id)
    assert (len(ids), [record.name for record in gateway.records()]) == (3, [name])
    assert ARGUMENT in before[-1]
    assert not [call for call in cli.calls() if SECRET in call or "secret" in call]
    assert only(lifeboat.ok("sandbox_recover"))["outcome"] == "healthy"


@pytest.mark.parametrize("gateway", ["0.1.3"], indirect=True)
def test_a_rebuild_that_the_gateway_would_refuse_deletes_nothing(lifeboat, gateway, elaborate):
    docker("kill", elaborate.supervisor)
    elaborate.reach("Error")
    gateway.allows_driver_config = False
    assert "allow_driver_config" in lifeboat.fails("rebuild-refused", "sandbox_recover", allow_rebuild=True)["msg"]
    shutil.rmtree(gateway.token_path(elaborate.id).parent)
    assert "cannot be read" in lifeboat.fails("rebuild-refused", "sandbox_recover", allow_rebuild=True)["msg"]
    assert gateway.sandbox(elaborate.name) == elaborate


def test_create_brings_back_a_sandbox_whose_volume_is_gone_too(lifeboat, gateway, elaborate, name):
    before = outline(gateway, name)
    lifeboat.ok("sandbox_backup", paths=["/sandbox", "/data"])
    elaborate.run("sandbox", "delete", name)
    docker("volume", "rm", name)
    assert "`create: true` does both" in lifeboat.fails("sandbox-not-found", "sandbox_recover")["error"]["hint"]
    assert lifeboat.ok("sandbox_restore", create=True, check=True).verbs == ["create", "restore"]

    gateway.run("provider", "delete", "p3")
    assert "p3" in lifeboat.fails("rebuild-refused", "sandbox_restore", create=True)["msg"]
    assert (gateway.records(), docker("volume", "ls", "--quiet", f"--filter=name={name}")) == ([], "")

    gateway.run("provider", "create", "--name", "p3", "--type", "generic")
    assert lifeboat.ok("sandbox_restore", create=True)["container_id"] == gateway.sandbox(name).workload
    assert outline(gateway, name) == before
    gateway.sandbox(name).sh(f"echo later > {MEMORY_FILE}")
    assert lifeboat.ok("sandbox_restore", create=True)["is_repeat"]


@pytest.mark.sweep
@pytest.mark.parametrize("moment", ["sandbox create", "sandbox stop", "settings get", "sandbox start"])
@pytest.mark.parametrize("has_acted", [False, True])
def test_a_create_that_is_killed_is_finished_by_the_next_run(lifeboat, gateway, sandbox, name, cli, moment, has_acted):
    remember(sandbox.workload)
    lifeboat.ok("sandbox_backup")
    sandbox.run("sandbox", "delete", name)
    words = f"{moment} --name={name}" if moment == "sandbox create" else f"{moment} {name}"
    cli.on(words, f"{REAL}; {KILL_CALLER}" if has_acted else KILL_CALLER)
    lifeboat.fails("transaction-abandoned", "sandbox_restore", create=True)
    lifeboat.ok("sandbox_recover")
    assert gateway.sandbox(name).execute("cat", MEMORY_FILE).stdout.strip() == MEMORY
    assert [record.phase for record in gateway.records()] == ["Ready"]


def test_create_makes_a_copy_under_another_name_and_leaves_the_original_alone(lifeboat, gateway, sandbox, name):
    remember(sandbox.workload)
    lifeboat.ok("sandbox_backup")
    started = inspect(sandbox.workload)["State"]
    try:
        lifeboat.ok("sandbox_restore", name=f"{name}-b", source_name=name, create=True, allow_other_identity=True)
    finally:
        forget(f"{name}-b")
    assert gateway.sandbox(f"{name}-b").execute("cat", MEMORY_FILE).stdout.strip() == MEMORY
    assert inspect(sandbox.workload)["State"] == started


def test_an_export_hides_the_variables_that_only_the_gateway_knows(lifeboat, gateway, name, todays_image, tmp_path):
    gateway.create(name, todays_image, f"--env=TOKEN={SECRET}").execute("sh", "-c", "echo I used $TOKEN > note")
    lifeboat.ok("sandbox_backup")
    del lifeboat.options["health"]
    lifeboat.ok("sandbox_export", dest=tmp_path / "export.tar.gz")
    exported = gzip.decompress((tmp_path / "export.tar.gz").read_bytes()).decode()
    assert "I used " in exported
    assert SECRET not in exported


@pytest.mark.usefixtures("archive_only")
@pytest.mark.parametrize("gateway", ["0.1.3"], indirect=True)
def test_no_rebuild_copies_the_workspaces_volume_if_an_acl_may_be_unseen(lifeboat, gateway, name, todays_image):
    gateway.persists_workspace = True
    (sandbox := gateway.create(name, todays_image)).execute("sh", "-c", "touch shared; chmod 660 shared")
    docker("kill", sandbox.supervisor)
    sandbox.reach("Error")
    assert "/sandbox/shared" in lifeboat.fails("acl-unknown", "sandbox_recover", allow_rebuild=True)["msg"]
    assert gateway.sandbox(name) == sandbox


@pytest.mark.parametrize("gateway", ["0.1.3"], indirect=True)
def test_a_rebuild_that_is_killed_before_the_deletion_is_given_up_and_tried_again(lifeboat, gateway, sandbox, cli):
    remember(sandbox.workload)
    docker("kill", sandbox.supervisor)
    sandbox.reach("Error")
    cli.on(f"sandbox delete {sandbox.name}", KILL_CALLER)
    lifeboat.fails("transaction-abandoned", "sandbox_recover", allow_rebuild=True)
    assert only(lifeboat.ok("sandbox_recover", allow_rebuild=True))["outcome"] == "repaired"
    assert gateway.sandbox(sandbox.name).execute("cat", MEMORY_FILE).stdout.strip() == MEMORY
