"""Everything that a release stored must open in every later one. The samples never change."""

import base64
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
from ansible_collections.lifeboat.recovery.plugins.filter._watch_program import watch_program
from support import collection
from support.containers.images import build_image
from support.containers.plain import IDLE, NO_SECCOMP, docker, inspect, shell
from support.containers.trees import inside
from support.controller import Controller, messages
from support.documents.reports import SCHEMA
from support.scenes import AT_ONCE, MEMORY, only, recalled
from support.storage.backups import restore
from support.storage.release_samples import (
    RELEASES,
    THEIR_FOLDER,
    Sample,
    copy_private,
    pass_for_their_engine,
    reserved,
    restic_option,
    samples_of,
    substitute,
    substitute_in_backup,
)
from support.waiting import wait_until

ALWAYS = {"Name": "always", "MaximumRetryCount": 0}
GOLDEN, COLD = "20261230T045541766341Z-regular", "20261230T045548948464Z-regular"
# Newest first, with the word that each holds in the layer and in the volume.
STORED = {
    "20261230T045609258819Z-transaction": "first",
    "20261230T045600968011Z-safety": "fourth",
    "20261230T045555151611Z-transaction": "third",
    COLD: "second",
    GOLDEN: "first",
}


@pytest.fixture
def sample(request):
    return Sample(*getattr(request, "param", "store").split())


@pytest.fixture
def name(sample):
    with reserved(sample.name):
        yield sample.name


@pytest.fixture
def sample_engine(proxy, client):
    pass_for_their_engine(proxy, client)


def with_sample(*titles):
    return pytest.mark.parametrize("sample", titles, indirect=True)


def flags_of(box):
    return "--network=none", f"--volume={box.name}-data:/data"


def write(box, in_layer, in_volume):
    box.sh(f"echo {in_layer} > /sandbox/a.md; echo {in_volume} > /data/db")


def words(box):
    return box.sh("cat /sandbox/a.md /data/db").split()


def verified(lifeboat, **options):
    backups = lifeboat.ok("sandbox_backup_info", verify=True, **options)["backups"]
    assert [(backup["verified"], backup["error"]) for backup in backups] == [(True, None)] * len(backups)
    return backups


def check_is_recovered(lifeboat, box, container):
    assert box.outline() == ([container], container, "running", ALWAYS)
    assert not lifeboat.ok("sandbox_recover", health=AT_ONCE)["changed"]


def test_the_store_is_listed_and_each_backup_restores(lifeboat, box, store, sample, sample_engine):
    sample.install(store)
    box.run(*flags_of(box))

    backups = verified(lifeboat)

    assert [(each["id"], each["kind"]) for each in backups] == [(each, each.rpartition("-")[2]) for each in STORED]
    *_, cold, golden = backups
    assert golden["label"] == "golden"
    assert golden["created"] == "2026-12-30T04:55:41Z"
    assert golden["host"] == "sample-host"
    assert cold["consistency"] == "cold"
    assert sorted(cold["paths"]) == ["/data", "/sandbox"]
    assert cold["outside_changes"] == ["/etc/motd"]
    for backup_id, word in STORED.items():
        restore(lifeboat, box, backup_id=backup_id)
        assert words(box) == [word, word], backup_id


@pytest.mark.needs_root
def test_a_backup_restores_exactly_on_another_engine(lifeboat, box, store, sample, client, image_tag):
    sample.install(store)
    image = build_image(client, image_tag("odd"), files={"/sandbox/n\udcff": "deleted in the sample"})
    box.run(*flags_of(box), image=image)

    restore(lifeboat, box, backup_id="golden", allow_other_identity=True)

    file = inside(box.name, "/sandbox/note.md")
    found = file.stat()
    assert file.read_text() == "note\n"
    assert found.st_mtime_ns == 1_700_000_000_123_456_789
    assert found.st_mode & 0o7777 == 0o640
    assert found.st_uid == 998
    assert found.st_gid == 5
    assert os.getxattr(file, "user.note") == b"\0\xff"
    assert file.samefile(file.parent / ".openclaw/same.md")
    assert sorted(os.listdir(file.parent)) == [".openclaw", "SHIPPED.md", "a.md", "link", "note.md"]
    assert box.sh("readlink /sandbox/link; cat /etc/motd /data/db").split() == ["a.md", "changed", "first"]


def test_the_restic_repository_is_listed_and_each_backup_restores(lifeboat, box, tmp_path):
    lifeboat.options["restic"] = restic_option("1.0.0", tmp_path)
    box.run(*flags_of(box))

    backups = verified(lifeboat)

    assert [(each["id"], each["label"], each["path"], each["snapshot"][:8]) for each in backups] == [
        (COLD, None, None, "aaaf535f"),
        (GOLDEN, "golden", None, "f4d67bee"),
    ]
    for backup_id in (COLD, GOLDEN):
        # Another host sent them.
        restore(lifeboat, box, backup_id=backup_id, source_host="sample-host", allow_other_identity=True)
        assert words(box) == [STORED[backup_id]] * 2


def test_the_audit_trail_and_the_counters_are_read_and_continued(lifeboat, box, store, sample, sample_engine):
    sample.install(store)
    box.run(*flags_of(box))
    failure = {
        "time": "2026-12-30T04:56:15Z",
        "action": "failed",
        "detail": "agent-unhealthy: health.command exited with status 1",
    }

    found = only(lifeboat.ok("sandbox_info"))

    assert found["repairs"] == {"succeeded": 1, "failed": 1}
    assert [event["action"] for event in found["history"][-4:]] == ["roll-back", "failed", "start", "finished"]
    assert failure.items() <= found["history"][-3].items()

    docker("kill", box.name)
    lifeboat.ok("sandbox_recover", health=AT_ONCE)
    later = only(lifeboat.ok("sandbox_info"))
    assert later["repairs"] == {"succeeded": 2, "failed": 1}
    assert found["history"][-3] in later["history"]


@with_sample("store 1.1.0")
def test_split_backups_and_the_records_of_backups_and_incidents_are_read(
    lifeboat, box, store, sample, sample_engine, tmp_path
):
    sample.install(store)
    box.run(*flags_of(box))

    found = only(lifeboat.ok("sandbox_info", since="2026-01-01"))
    backups = verified(lifeboat)
    sent = verified(lifeboat, restic=restic_option("1.1.0", tmp_path), store=tmp_path / "empty")
    restore(lifeboat, box, backup_id="golden")

    assert [name for name, time in found["backups"].items() if time] == ["checked", "saved", "sent", "drilled"]
    assert [each["code"] for each in found["incidents"] if each["code"]] == ["agent-unhealthy", "container-not-running"]
    assert [each["kind"] for each in backups] == ["safety", "transaction", "regular", "regular"]
    assert [each["id"] for each in sent] == [each["id"] for each in backups[2:]]
    assert words(box) == ["first", "first"]
    assert box.sh("cd /sandbox; ls many | wc -l; stat -c '%h %a %u' note.md; wc -c < sparse").split() == [
        *("1400", "2", "640", "998", "131072")
    ]


def leave_an_open_recreate(box, store, sample):
    """Park an original beside a replacement with state, as the sample's recreate did. Return their IDs."""
    transaction = sample.journal["transaction"]
    old = box.run(*flags_of(box))
    write(box, "first", "first")
    docker("stop", old)
    docker("rename", old, f"{box.name}-lifeboat-{transaction['id']}-old")
    new = docker("create", "--name", box.name, *flags_of(box), box.image, *IDLE)
    saved = store.with_name("a.md")
    saved.write_text("first\n")
    docker("cp", saved, f"{new}:/sandbox")
    found = inspect(old)
    ours = {"old_id": old, "new_id": new, "old_image_id": found["Image"], "saved_run": found["State"]["StartedAt"]}
    replacements = {transaction[key]: value for key, value in ours.items()}
    sample.install(store, {**replacements, transaction["edits"]["image_name"]: box.image})
    return old, new


@with_sample("open-recreate")
def test_a_recreate_that_had_not_started_its_replacement_is_rolled_back(lifeboat, box, store, sample, sample_engine):
    old, _new = leave_an_open_recreate(box, store, sample)

    assert "settle" in lifeboat.ok("sandbox_recover", health=AT_ONCE).verbs

    check_is_recovered(lifeboat, box, old)
    assert words(box) == ["first", "first"]
    write(box, "later", "later")
    (backup,) = verified(lifeboat)
    restore(lifeboat, box, backup_id=backup["id"])
    assert backup["transaction_id"] == sample.journal["transaction"]["id"]
    assert words(box) == ["first", "first"]


@with_sample("open-recreate-started", "open-recreate-started 1.1.0")
def test_a_recreate_whose_replacement_runs_is_committed(lifeboat, box, store, sample, sample_engine):
    _old, new = leave_an_open_recreate(box, store, sample)
    docker("start", new)
    write(box, "later", "later")

    assert "settle" in lifeboat.ok("sandbox_recover", health=AT_ONCE).verbs

    check_is_recovered(lifeboat, box, new)
    assert words(box) == ["later", "later"]
    (backup,) = verified(lifeboat)
    restore(lifeboat, box, backup_id=backup["id"])
    assert words(box) == ["first", "first"]


@pytest.mark.parametrize(
    ("sample", "in_volume"),
    [("open-restore", "first"), ("open-restore-chosen", "second"), ("open-restore 1.1.0", "first")],
    indirect=["sample"],
)
def test_an_interrupted_restore_is_finished(lifeboat, box, store, sample, sample_engine, in_volume):
    outage = sample.journal["outage"]
    container = box.run(*flags_of(box))
    write(box, "torn", "second")
    docker("stop", container)
    started = inspect(container)["State"]["StartedAt"]
    sample.install(store, {outage["container_id"]: container, outage["saved_run"]: started})

    assert "settle" in lifeboat.ok("sandbox_recover", health=AT_ONCE).verbs

    check_is_recovered(lifeboat, box, container)
    assert words(box) == ["first", in_volume]
    assert list(store.glob("*/.staged-*")) == []
    assert [backup["id"] for backup in verified(lifeboat)] == [outage["safety_id"], outage["backup_id"]]
    restore(lifeboat, box, backup_id=outage["safety_id"])
    assert words(box) == ["second", "second"]


@pytest.fixture
def deleted(final_gateway, agent_image, name):
    """Yield a sandbox that OpenShell has deleted, and that NemoClaw still knows."""
    sandbox = final_gateway.create_sandbox(name, agent_image)
    final_gateway.run("sandbox", "delete", name)
    wait_until(lambda: final_gateway.phase(name) is None, "the deletion")
    yield sandbox
    final_gateway.delete_sandbox(name)


@with_sample("open-rebuild")
def test_an_interrupted_rebuild_is_finished(deleted, agent_image, store, sample, proxy, sample_engine):
    gateway = deleted.gateway
    name = sample.name
    job = sample.journal["rebuild"]
    nemo = collection.for_gateway(gateway, store)
    nemo.options.update(name=name, docker_host=proxy.url)
    port = dict.fromkeys(sample.journal["binds"], deleted.port)
    sample.install(store, {job["gateway"]: gateway.name, **port})
    held, earlier = verified(nemo)
    assert held["id"] == job["backup_id"]
    assert "deleted for a rebuild" in held["held"]
    assert earlier["held"] is None
    as_the_stand_in_has_it = {'"apparmor=unconfined"': f'"apparmor=unconfined", "{NO_SECCOMP}"'}
    substitute_in_backup(
        Path(held["path"], "container.json"), {held["image_id"]: agent_image, **port, **as_the_stand_in_has_it}
    )

    assert "settle" in nemo.ok("sandbox_recover", health=AT_ONCE).verbs

    (container,) = gateway.containers(f"openshell.ai/sandbox-name={name}")
    assert gateway.phase(name) == "Ready"
    assert recalled(deleted.port) == MEMORY
    found = inspect(container)
    assert "COLOUR=green" in found["Config"]["Env"]
    assert found["HostConfig"]["Memory"] == 256 * 2**20
    assert json.loads(gateway.run("sandbox", "get", name, "-o", "json").stdout)["labels"] == {"team": "a"}
    settings = json.loads(gateway.run("settings", "get", name, "--json").stdout)["settings"]
    assert str(settings["ocsf_json_enabled"]["value"]).lower() == "true"
    assert re.search(r"web\s.*8080", gateway.run("service", "list", name).stdout)
    assert not nemo.ok("sandbox_recover", health=AT_ONCE)["changed"]

    shell(container, "rm -r /sandbox/.openclaw/workspace/memory")
    nemo.ok(
        "sandbox_restore", container_id=container, backup_id=earlier["id"], allow_other_identity=True, health=AT_ONCE
    )
    assert recalled(deleted.port) == MEMORY


@pytest.mark.parametrize("release", RELEASES)
def test_the_report_is_shown_and_written_again(tmp_path, release):
    controller, file = Controller(tmp_path), samples_of(release) / "report/report.json"
    given, stored = json.dumps({"lifeboat_reports": [str(file)]}), json.loads(file.read_text())

    (lines,) = messages(controller.run("ansible-playbook", "lifeboat.recovery.report", "-e", given))

    assert re.search(r"sample-store +repaired \(start\)", "\n".join(lines)), lines
    jsonschema.validate(written := controller.written(), SCHEMA)
    (host,) = written["hosts"]
    (sandbox,) = host["sandboxes"]
    assert host["hostname"] == "sample-host"
    assert host["outcome"] == "repaired"
    assert written["runs"][0]["id"] == stored["runs"][0]["id"]
    assert sandbox["repairs"] == {"succeeded": 1, "failed": 1}
    assert sandbox["last_backup"]["id"] == stored["hosts"][0]["sandboxes"][0]["last_backup"]["id"]


class TestAnInstalledWatch:
    """Run the release's units, launchers and settings with the current program, as in mid-upgrade."""

    @pytest.fixture
    def name(self):
        with reserved("sample-watch") as name:
            yield name

    @pytest.fixture(params=RELEASES)
    def run_unit(self, request, tmp_path, store):
        home = tmp_path / "home"
        program = base64.b64decode(watch_program(str(collection.CHECKOUT / "roles/watch")))
        directory = copy_private(samples_of(request.param) / "watch", home / ".local/share/lifeboat")
        here = {
            f"unix://{THEIR_FOLDER}/docker.sock": os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock"),
            f"{THEIR_FOLDER}/venv/bin/python": sys.executable,
            f"{THEIR_FOLDER}/venv/bin": Path(shutil.which("ansible-pull")).parent,
            f"{THEIR_FOLDER}/backups": store,
            THEIR_FOLDER: tmp_path,
        }
        for file in directory.glob("*/*"):
            substitute(file, here)
        for purpose in ("watch", "backup"):
            (directory / purpose / "watch.pyz").write_bytes(program)

        def run(unit, key="ExecStart"):
            (command,) = re.findall(rf"(?m)^{key}=(.*)$", (directory / f"units/lifeboat-{unit}.service").read_text())
            env = {"HOME": str(home), "PATH": os.environ["PATH"]}
            done = subprocess.run(
                ["sh", "-c", command], env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=600
            )
            assert done.returncode == 0, done.stdout + done.stderr

        return run

    def test_the_heal_unit_repairs_a_killed_container(self, box, run_unit, tmp_path):
        docker("kill", container := box.run("--network=none"))

        run_unit("shutdown", "ExecStop")
        run_unit("heal")

        (host,) = json.loads((tmp_path / "home/.local/state/lifeboat/reports/report.json").read_text())["hosts"]
        assert [(each["name"], each["outcome"]) for each in host["sandboxes"]] == [(box.name, "repaired")]
        assert inspect(container)["State"]["Running"]

    def test_the_backup_unit_takes_a_backup(self, lifeboat, box, run_unit):
        box.run("--network=none")
        box.sh("echo memory > /sandbox/a.md")

        run_unit("backup")

        (backup,) = verified(lifeboat)
        assert backup["kind"] == "regular"
        assert backup["paths"] == ["/sandbox"]
