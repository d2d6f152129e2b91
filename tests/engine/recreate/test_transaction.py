"""The transaction on a plain container: its steps, its endings, and what failures and kills leave."""

import json
import subprocess
import tarfile
import time
from pathlib import Path

import pytest
from support.collection import journal_folders
from support.containers.images import build_image
from support.containers.plain import IDLE, docker, inspect, shell, tree
from support.containers.proxy import kill_after, kill_before, refuse
from support.scenes import AT_ONCE

STEPS = ["stop", "save", "stage", "restore", "prove", "commit"]
NEVER = {"command": ["false"], "settle": 0}
_FAILING = "seq 2000; sleep 0.2; echo no-such-table >&2; exit 1"
FAILS_AT_ITS_SECOND_START = (*IDLE[:2], f"if ! mkdir /sandbox/ran; then {_FAILING}; fi; {IDLE[2]}")
SAVING = r"GET /containers/\w+/archive\?path=/sandbox$"
FILLING = r"PUT /containers/\w+/archive"


@pytest.fixture
def old(box):
    old = box.run("--restart", "always")
    box.sh("echo memory > /sandbox/a.md")
    return old


@pytest.fixture
def step(lifeboat, old):
    def call(state="committed", *, fails=None, **options):
        options = {"container_id": old, "state": state, "health": AT_ONCE, **options}
        if fails:
            return lifeboat.fails(fails, "sandbox_recreate", **options)
        return lifeboat.ok("sandbox_recreate", **options)

    return call


@pytest.fixture(scope="module")
def newer_image(client, image_tag):
    return build_image(client, image_tag("newer"), files={"/etc/motd": "A newer image.\n"})


def is_whole(box):
    found = inspect(box.name)
    settings = found["State"]["Status"], found["HostConfig"]["RestartPolicy"]["Name"]
    return len(box.all()) == 1 and settings == ("running", "always") and box.sh("cat /sandbox/a.md") == "memory"


def test_check_mode_plans_what_the_real_run_does_and_writes_nothing(step, box, proxy, store):
    planned = step(check=True, diff=True)
    assert proxy.changes == []
    assert not store.exists()
    assert journal_folders(box.name) == []
    done = step(diff=True)
    assert planned.verbs == done.verbs == STEPS
    assert planned["diff"][0]["before"] == done["diff"][0]["before"]
    assert done["diff"][0]["after"]["container"] == box.id
    assert is_whole(box)


def test_every_request_names_a_full_container_id(step, proxy):
    step()
    acts = [line for line in proxy.changes if "/containers/create" not in line]
    assert len(acts) >= 8
    assert [line for line in acts if len(line.split("/")[2].partition("?")[0]) != 64] == []


def test_each_step_is_idempotent(lifeboat, step, box, old):
    def twice(call, verbs):
        first, second = call(), call()
        assert first.verbs == verbs
        assert second["changed"] is False
        return second

    ours = {"transaction_id": twice(lambda: step("prepared"), ["stop"])["transaction"]["id"]}
    backup = twice(lambda: lifeboat.ok("sandbox_backup", **ours), ["save"])["backup"]
    assert backup["kind"] == "transaction"
    assert backup["consistency"] == "cold"
    new = twice(lambda: step("staged", **ours), ["stage"])["transaction"]["new_id"]
    assert ours["transaction_id"] in inspect(old)["Name"]
    assert inspect(old)["HostConfig"]["RestartPolicy"]["Name"] == "no"
    twice(lambda: lifeboat.ok("sandbox_restore", container_id=new, **ours), ["restore"])
    assert inspect(new)["State"]["Status"] == "created"
    twice(lambda: step("proven", **ours), ["prove"])
    ended = twice(lambda: step(**ours), ["commit"])["transaction"]
    assert ended["state"] == "committed"
    assert ended["old_id"] == old
    assert ended["new_id"] == new
    assert ended["backup_id"] == backup["id"]
    assert is_whole(box)


def test_only_its_own_transaction_can_be_committed_or_rolled_back(step, box):
    step("staged", transaction_id="first")
    undone = step("rolled_back", transaction_id="first")
    again = step("rolled_back", transaction_id="first")
    assert again["changed"] is False
    assert again["transaction"] == undone["transaction"]
    step(transaction_id="first", fails="transaction-ended")
    committed = step(transaction_id="second")
    step("rolled_back", transaction_id="second", fails="transaction-ended")
    by_pin = step()
    assert by_pin["changed"] is False
    assert by_pin["transaction"] == committed["transaction"]
    assert is_whole(box)


@pytest.mark.parametrize(("verb", "status"), [("stop", "exited"), ("pause", "paused")])
@pytest.mark.sweep
def test_the_run_state_survives_commit_and_rollback(step, box, old, verb, status):
    docker(verb, old)
    before = box.outline()
    step(health=NEVER, timeout=1, fails="agent-unhealthy")
    assert box.outline() == before
    step()
    assert box.id != old
    assert inspect(box.name)["State"]["Status"] == status


@pytest.mark.parametrize(
    ("request_line", "fault", "code"),
    [
        (SAVING, refuse("no space left on device"), "no-space"),
        ("POST /containers/create", refuse(), "engine-refused"),
        ("/rename", refuse(), "engine-refused"),
        (FILLING, refuse(), "engine-refused"),
        (FILLING, refuse(status=200), "restore-mismatch"),
        (r"/containers/\w+/start", refuse(), "engine-refused"),
    ],
    ids=["backup", "create", "park", "restore", "restore-that-only-claims-success", "start"],
)
def test_a_failed_step_gives_the_original_back(request, step, box, proxy, request_line, fault, code):
    if request_line == SAVING:
        request.getfixturevalue("archive_only")
    before = box.outline()
    proxy.on(request_line, fault)
    # The search for unseen ACLs would meet the fault before the stop.
    result = step(fails=code, allow_acl_loss=True)
    assert result["changed"] is True
    assert result.verbs[-1] == "roll-back"
    assert result["transaction"]["state"] == "rolled_back"
    assert box.outline() == before
    assert is_whole(box)


def test_content_that_is_corrupted_after_the_backup_never_runs(lifeboat, box, store, proxy):
    options = {"container_id": box.run(), "health": AT_ONCE}
    box.sh("echo a-sound-memory > /sandbox/a.md")
    backup_id = lifeboat.ok("sandbox_recreate", state="staged", **options)["transaction"]["backup_id"]
    (tar := store / box.name / backup_id / "layer.tar").write_bytes(tar.read_bytes().replace(b"-sound-", b"-false-"))
    new_id = lifeboat.fails("backup-corrupt", "sandbox_recreate", **options)["transaction"]["new_id"]
    assert f"POST /containers/{new_id}/start" not in proxy.changes
    assert box.all() == [options["container_id"]]
    assert box.sh("cat /sandbox/a.md") == "a-sound-memory"


@pytest.mark.parametrize("file", ["layer.tar", "tree-1.tar", "manifest.json"])
@pytest.mark.sweep
def test_a_backup_damaged_before_the_commit_keeps_the_original(lifeboat, box, store, file):
    options = {"container_id": box.run("--volume", "/db"), "health": AT_ONCE}
    before = box.outline()
    backup_id = lifeboat.ok("sandbox_recreate", state="proven", **options)["transaction"]["backup_id"]
    with open(store / box.name / backup_id / file, "r+b") as damaged:
        damaged.write(b"!")
    lifeboat.fails("backup-corrupt", "sandbox_recreate", **options)
    assert box.outline() == before


def test_health_that_lapses_in_the_settle_window_is_no_proof(step, box):
    before = box.outline()
    passes_once = {"command": ["mkdir", "/dev/shm/asked"], "settle": 1}
    step(health=passes_once, timeout=1, fails="agent-unhealthy")
    assert box.outline() == before


def test_rollback_saves_what_the_replacement_wrote_and_puts_volumes_back(lifeboat, box, client, image_tag):
    def image(script):
        return build_image(client, image_tag("db"), files={"/app": (f"#!/bin/sh\n{script}\n", 0o755)})

    old = box.run("--volume", f"{box.name}-db:/db", image=image(IDLE[2]), command=["/app"])
    box.sh("echo schema-1 > /db/data")
    before = box.outline(), tree(old, "/db")
    migrates = image("echo schema-2 > /db/data; touch /db/migrated; exit 3")

    result = lifeboat.fails("agent-unhealthy", "sandbox_recreate", container_id=old, image=migrates)

    assert "status 3" in result["msg"]
    assert (box.outline(), tree(old, "/db")) == before
    safety = lifeboat.ok("sandbox_backup_info")["backups"][0]
    assert safety["kind"] == "safety"
    assert safety["id"] in result.warned
    with tarfile.open(Path(safety["path"], "tree-1.tar")) as written:
        assert written.extractfile("db/data").read() == b"schema-2\n"


@pytest.mark.parametrize("flags", [[], ["--tty"]], ids=["pipes", "terminal"])
def test_a_failed_replacements_log_is_kept_private_and_only_its_end_is_in_the_result(lifeboat, box, flags):
    old = box.run(*flags, command=FAILS_AT_ITS_SECOND_START)
    box.wait_for("/sandbox/ran")

    result = lifeboat.fails("agent-unhealthy", "sandbox_recreate", container_id=old, health=NEVER, timeout=3)

    (log,) = (directory / "rolled-back.log" for directory in journal_folders(box.name))
    lines = log.read_text().splitlines()
    assert len(lines) == 1000
    assert "no-such-table" in lines
    assert "2000" in lines
    assert log.stat().st_mode & 0o777 == 0o600
    assert f"`less {log}`" in result["error"]["hint"]
    assert result["error"]["log"] == lines[-10:]


def test_a_log_that_cannot_be_read_does_not_block_the_rollback(lifeboat, box):
    old = box.run("--log-driver=none")
    result = lifeboat.fails("agent-unhealthy", "sandbox_recreate", container_id=old, health=NEVER, timeout=1)
    assert box.all() == [old]
    assert inspect(old)["State"]["Running"] is True
    assert "could not keep the replacement's log" in json.dumps(result["warnings"])


def test_rollback_leaves_a_volume_that_another_container_uses(lifeboat, box, newer_image):
    old = box.run("--volume", f"{box.name}-db:/db")
    peer = docker("run", "--detach", "--name", f"{box.name}-peer", "--volume", f"{box.name}-db:/db", box.image, *IDLE)
    lifeboat.ok("sandbox_recreate", container_id=old, state="proven", image=newer_image, health=AT_ONCE)
    shell(peer, "echo theirs > /db/peer")
    assert "/db changed" in lifeboat.ok("sandbox_recreate", container_id=old, state="rolled_back").warned
    assert box.sh("cat /db/peer") == "theirs"


@pytest.mark.parametrize(
    ("module", "options"),
    [
        ("sandbox_recreate", {}),
        ("sandbox_restore", {}),
        ("sandbox_backup", {}),
        ("sandbox_recover", {}),
        ("sandbox", {"state": "restarted"}),
        ("sandbox", {"state": "stopped"}),
    ],
)
def test_a_stale_pin_touches_nothing(lifeboat, old, proxy, module, options):
    result = lifeboat.fails("container-identity-changed", module, container_id="0" * 64, **options)
    assert result["changed"] is False
    assert proxy.changes == []
    assert lifeboat.ok("sandbox_info")["sandboxes"][0]["transaction"] is None


@pytest.mark.parametrize("making", [["create"], ["run", "--detach"]])
def test_a_swapped_replacement_is_not_filled_and_the_original_comes_back(lifeboat, step, box, old, making):
    new = step("staged", transaction_id="mine")["transaction"]["new_id"]
    docker("rm", new)
    other = docker(*making, "--name", box.name, box.image)
    lifeboat.fails("container-identity-changed", "sandbox_restore", container_id=other, transaction_id="mine")
    lifeboat.fails("container-identity-changed", "sandbox_restore", container_id=new, transaction_id="mine")
    assert box.id == old
    assert box.sh("cat /sandbox/a.md") == "memory"
    assert "sandbox/a.md" not in tree(other, "/sandbox")


def test_the_original_is_not_started_while_another_container_uses_its_volume(lifeboat, box):
    flags = ["--volume", f"{box.name}-db:/db"]
    options = {"container_id": (old := box.run(*flags))}
    docker("rm", lifeboat.ok("sandbox_recreate", state="staged", **options)["transaction"]["new_id"])
    other = box.run(*flags)
    assert (
        lifeboat.fails("rollback-failed", "sandbox_recreate", **options)["error"]["cause"]
        == "container-identity-changed"
    )
    assert [inspect(container)["State"]["Running"] for container in (old, other)] == [False, True]


@pytest.mark.parametrize("state", ["staged", "proven"])
def test_writes_that_the_parked_original_takes_are_not_lost(step, box, old, state):
    step(state)
    docker("start", old)
    shell(old, "echo late > /sandbox/late.md")
    docker("stop", old)
    step(fails="original-ran-since-save")
    assert box.all() == [old]
    assert box.sh("cat /sandbox/late.md") == "late"


def test_a_replacement_that_someone_started_early_is_saved_and_discarded(lifeboat, step, box, old):
    docker("start", step("staged")["transaction"]["new_id"])
    box.sh("echo early > /sandbox/early.md")
    step(fails="replacement-started-early")
    assert box.all() == [old]
    assert is_whole(box)
    with tarfile.open(Path(lifeboat.ok("sandbox_backup_info")["backups"][0]["path"], "layer.tar")) as written:
        assert written.extractfile("sandbox/early.md").read() == b"early\n"


def test_if_someone_removes_the_original_the_replacement_is_kept_and_finished(lifeboat, step, box, old):
    new = step("staged")["transaction"]["new_id"]
    docker("rm", old)
    step("rolled_back", fails="rollback-failed")
    assert box.all() == [new]
    lifeboat.ok("sandbox_recover", health=AT_ONCE)
    assert is_whole(box)


@pytest.mark.parametrize("finish", ["by-hand", "by-the-next-run"])
@pytest.mark.sweep
def test_a_failed_undo_keeps_everything_and_says_how_to_finish(lifeboat, step, box, old, proxy, finish):
    proxy.on("DELETE /containers/", refuse("the disk is on fire"))
    result = step(health=NEVER, timeout=1, fails="rollback-failed")
    assert result["msg"].startswith("health.command exited with status 1")
    assert result["error"]["cause"] == "agent-unhealthy"
    assert "on fire" in result["msg"]
    assert set(box.all()) == {old, result["transaction"]["new_id"]}
    assert [backup["verified"] for backup in lifeboat.ok("sandbox_backup_info", verify=True)["backups"]] == [True]
    if finish == "by-hand":
        script = "\n".join(result["error"]["commands"])
        subprocess.run(["sh", "-ec", script], check=True)
        assert box.id == old
        assert box.sh("cat /sandbox/a.md") == "memory"
    lifeboat.ok("sandbox_recover", health=AT_ONCE)
    assert box.id == old
    assert is_whole(box)


@pytest.mark.parametrize(
    ("request_line", "kill"),
    [("POST /containers/create", kill_after), (FILLING, kill_before)],
    ids=["its-id-not-yet-journalled", "under-the-sandbox's-name"],
)
def test_an_empty_replacement_is_never_healthy_and_never_started(lifeboat, step, box, old, proxy, request_line, kill):
    proxy.on(request_line, kill)
    step(fails="transaction-abandoned")
    (empty,) = set(box.all()) - {old}

    (found,) = lifeboat.ok("sandbox_info")["sandboxes"]
    assert found["healthy"] is False
    assert found["plan"] == ["settle"]
    assert found["transaction"]["abandoned"] is True
    lifeboat.fails("transaction-abandoned", "sandbox_backup")
    assert lifeboat.ok("sandbox", state="started").verbs == ["settle", "roll-back"]

    assert f"POST /containers/{empty}/start" not in proxy.requests
    assert box.id == old
    assert is_whole(box)


def test_a_lease_defers_other_runs_until_it_lapses(lifeboat, step, box, old):
    step("staged", transaction_id="mine")
    assert lifeboat.ok("sandbox_recover")["sandboxes"][0]["outcome"] == "deferred"
    step(fails="sandbox-busy")
    step(transaction_id="theirs", fails="sandbox-busy")
    step("rolled_back", fails="sandbox-busy")
    step("staged", transaction_id="mine", lease=1)
    time.sleep(1)
    assert lifeboat.ok("sandbox_recover").verbs == ["settle", "roll-back"]
    assert box.id == old


def test_a_reboot_voids_the_lease(lifeboat, step, box):
    step("staged", transaction_id="mine")
    file = journal_folders(box.name)[0] / "journal.json"
    file.write_text(file.read_text().replace(json.loads(file.read_text())["transaction"]["lease"]["boot_id"], "other"))
    assert lifeboat.ok("sandbox_recover").verbs == ["settle", "roll-back"]


def test_a_running_call_holds_the_lock(lifeboat, step, box, proxy):
    meanwhile = []

    def look(call):
        meanwhile.extend(lifeboat.ok(module)["sandboxes"][0] for module in ("sandbox_recover", "sandbox_info"))
        call.relay()

    proxy.on("POST /containers/create", look)
    step()
    assert meanwhile[0]["outcome"] == "deferred"
    assert meanwhile[1]["error"]["code"] == "sandbox-busy"
    assert is_whole(box)


def test_an_abandoned_proven_replacement_is_proven_again_and_committed(lifeboat, step, box):
    new = step("proven", lease=1)["transaction"]["new_id"]
    time.sleep(1)
    assert lifeboat.ok("sandbox_recover").verbs == ["settle", "prove", "commit"]
    assert box.all() == [new]


def test_nobody_commits_in_place_of_a_pending_approval(lifeboat, step, box):
    new = step("proven", lease=1, needs_approval=True, transaction_id="mine")["transaction"]["new_id"]
    time.sleep(1)
    assert lifeboat.fails("approval-required", "sandbox_recover")["sandboxes"][0]["outcome"] == "needs_operator"
    assert len(box.all()) == 2
    step(transaction_id="mine")
    assert box.all() == [new]


@pytest.mark.parametrize(("text", "code"), [('{"format": 99}', "format-unsupported"), ('{"form', "journal-corrupt")])
def test_a_journal_of_a_newer_release_or_a_damaged_one_stops_everything(lifeboat, step, box, proxy, text, code):
    step("staged")
    (journal_folders(box.name)[0] / "journal.json").write_text(text)
    proxy.requests.clear()
    lifeboat.fails(code, "sandbox_recover")
    assert proxy.changes == []


@pytest.mark.parametrize("ending", ["committed", "rolled_back"])
def test_what_others_write_to_an_empty_volume_meanwhile_stays(lifeboat, box, ending):
    old = box.run("--volume", f"{box.name}-inbox:/inbox")
    lifeboat.ok("sandbox_recreate", container_id=old, state="staged")
    docker("run", "--rm", "--volume", f"{box.name}-inbox:/inbox", box.image, "touch", "/inbox/order.txt")
    lifeboat.ok("sandbox_recreate", container_id=old, state=ending, health=AT_ONCE)
    assert box.sh("ls /inbox") == "order.txt"


@pytest.mark.parametrize("deed", ["echo log > /etc/app.log", "mv /sandbox /moved; ln -s /moved /sandbox"])
@pytest.mark.sweep
def test_a_rollback_takes_the_replacement_as_it_finds_it(lifeboat, step, box, deed):
    step("proven", paths=["/sandbox"], outside_changes="refuse")
    box.sh(deed)
    step("rolled_back")
    assert is_whole(box)
    assert lifeboat.ok("sandbox_backup_info")["backups"][0]["outside_changes"]


@pytest.mark.parametrize(("is_upgrade", "kept"), [(True, "schema-1"), (False, "schema-2")])
def test_a_rollback_rewinds_the_state_only_if_the_image_changed(lifeboat, box, newer_image, is_upgrade, kept):
    old = box.run("--volume", f"{box.name}-db:/db")
    box.sh("echo schema-1 | tee /db/data /sandbox/data")
    options = {"container_id": old, "image": newer_image if is_upgrade else None, "health": AT_ONCE}
    lifeboat.ok("sandbox_recreate", state="proven", paths=["/sandbox"], **options)
    box.sh("echo schema-2 | tee /db/data /sandbox/data")
    lifeboat.ok("sandbox_recreate", state="rolled_back", **options)
    assert box.id == old
    assert box.sh("cat /db/data /sandbox/data").split() == [kept] * 2


def test_an_id_that_was_used_for_another_container_is_refused(step, box):
    step(transaction_id="nightly")
    step(transaction_id="nightly", container_id=box.id, fails="transaction-ended")
