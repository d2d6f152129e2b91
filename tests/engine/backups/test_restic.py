"""Backups in a real restic repository."""

import http.server
import shutil
import subprocess
import threading
from pathlib import Path

import pytest
from support.containers.plain import tree
from support.hosts.sshd import ssh_host
from support.scenes import AT_ONCE
from support.storage.backups import SANDBOX, Repository, documented_commands, listed, remember_and_save, restore
from support.storage.quick_restic import quick_repository


@pytest.fixture
def repository(lifeboat, box, tmp_path):
    box.run()
    lifeboat.options["restic"] = (made := quick_repository(tmp_path)).option
    return made


@pytest.fixture
def uncreated(repository):
    """Leave the repository for the collection to create, with a real key, which costs half a second at each use."""
    shutil.rmtree(repository.directory)


def script(file, text):
    file.write_text(f"#!/bin/sh\n{text}\n")
    file.chmod(0o755)
    return str(file)


def there_and_back(lifeboat, box, store, repository):
    box.sh("head -c 9000000 /dev/urandom > /sandbox/blob; ln -s a.md /sandbox/link; chmod 4750 /sandbox/blob")
    first = remember_and_save(lifeboat, box, "a-private-thought")
    state = tree(box.name, "/sandbox")
    assert not lifeboat.ok("sandbox_backup", **SANDBOX)["changed"]
    second = remember_and_save(lifeboat, box, "a-second-thought")
    assert b"thought" not in repository.content()
    assert len(repository.content()) < 17_000_000
    shutil.rmtree(store)

    found = lifeboat.ok("sandbox_backup_info", verify=True)["backups"]
    assert [{**each, "path": None, "verified": True, "error": None} for each in (second, first)] == found
    restore(lifeboat, box, backup_id=first["id"])
    assert tree(box.name, "/sandbox") == state
    assert [path.name.rpartition("-")[2] for path in (store / box.name).iterdir()] == ["safety"]


def test_a_directory_holds_encrypted_backups_that_outlive_the_store(lifeboat, box, store, repository, tmp_path):
    log = tmp_path / "command-lines"
    repository.option["executable"] = script(tmp_path / "restic", f'echo "$@" >> {log}; exec restic "$@"')
    there_and_back(lifeboat, box, store, repository)
    assert "backup" in log.read_text()
    assert repository.password not in log.read_text()


def test_an_sftp_server_holds_encrypted_backups_that_outlive_the_store(lifeboat, box, store, tmp_path):
    box.run()
    with ssh_host(tmp_path, {}) as ssh:
        lifeboat.options["restic"] = (repository := Repository(tmp_path, ssh)).option
        first = remember_and_save(lifeboat, box, "first")
    # While the server is away, the backup is still made, and the store's own can be restored.
    box.sh("echo second > /sandbox/a.md")
    second = lifeboat.fails("restic-failed", "sandbox_backup", **SANDBOX)["backup"]
    lifeboat.fails("restic-failed", "sandbox_restore", container_id=box.id, before="2999-01-01")
    lifeboat.fails("restic-failed", "sandbox_drill", from_restic=True)
    assert "only the store was searched" in restore(lifeboat, box, backup_id=first["id"]).warned

    (tmp_path / "again").mkdir()
    with ssh_host(tmp_path / "again", {}) as ssh:
        repository.option["options"] = Repository(tmp_path / "again", ssh).option["options"]
        third = remember_and_save(lifeboat, box, "third")
        assert repository.backup_ids() == [each["id"] for each in (third, second, first)]
        shutil.rmtree(store)
        restore(lifeboat, box, backup_id=second["id"])
    assert box.sh("cat /sandbox/a.md") == "second"


def test_restic_has_its_own_retention_rules_and_keeps_labels_and_other_snapshots(lifeboat, box, repository, tmp_path):
    repository.option["keep"] = 2
    labelled = remember_and_save(lifeboat, box, "labelled", label="kept")["id"]
    repository.run("backup", str(tmp_path / "restic.env"))
    made = [remember_and_save(lifeboat, box, number, keep=1)["id"] for number in range(3)]
    assert repository.backup_ids() == [made[2], made[1], labelled]
    assert listed(lifeboat, restic=None) == [made[2], labelled]
    assert "restic.env" in repository.run("snapshots")
    assert not lifeboat.ok("sandbox_backup", keep=1, **SANDBOX)["changed"]
    lifeboat.ok("sandbox_backup", state="absent", backup_id="kept")
    assert listed(lifeboat) == [made[2], made[1]]


def test_a_host_that_lost_its_store_with_its_state_does_not_rotate_restics_copy_away(
    lifeboat, box, store, repository, tmp_path
):
    box.sh("head -c 200000 /dev/urandom > /sandbox/blob")
    good = remember_and_save(lifeboat, box, "memory", keep=1)["id"]
    box.sh("rm /sandbox/blob")
    shutil.rmtree(store)
    repository.option["executable"] = script(tmp_path / "busy", 'case "$*" in *--add=*) exit 1; esac; exec restic "$@"')
    warned = lifeboat.ok("sandbox_backup", keep=1, **SANDBOX).warned
    assert good in warned
    assert "could not apply retention" in warned
    del repository.option["executable"]
    last = remember_and_save(lifeboat, box, "empty", keep=1)["id"]
    assert repository.backup_ids() == [last, good]


def test_a_label_outlives_the_store_and_an_id_is_removed_whoever_sent_it(lifeboat, box, store, repository):
    golden = remember_and_save(lifeboat, box, "memory", label="golden")
    shutil.rmtree(store)
    assert remember_and_save(lifeboat, box, "empty", label="golden")["snapshot"] == golden["snapshot"]
    repository.run("tag", "--add=keeper=another-host", golden["snapshot"])
    assert not lifeboat.ok("sandbox_backup", state="absent", backup_id="golden")["changed"]
    lifeboat.ok("sandbox_backup", state="absent", backup_id=golden["id"])
    assert repository.backup_ids() == []


def test_while_sending_fails_the_store_keeps_what_restic_should_and_restic_is_still_tidied(
    lifeboat, box, repository, tmp_path
):
    repository.option["keep"] = 3
    made = [remember_and_save(lifeboat, box, number, keep=1)["id"] for number in range(2)]
    repository.option["executable"] = script(tmp_path / "full", 'case "$*" in *facts=*) exit 1; esac; exec restic "$@"')
    for number in (2, 3):
        box.sh(f"echo {number} > /sandbox/a.md")
        made.append(lifeboat.fails("restic-failed", "sandbox_backup", keep=1, **SANDBOX)["backup"]["id"])
    assert listed(lifeboat, restic=None) == [made[3], made[2], made[1]]
    lifeboat.fails("restic-failed", "sandbox_backup", restic={**repository.option, "keep": 1}, **SANDBOX)
    assert repository.backup_ids() == [made[1]]
    del repository.option["executable"]
    lifeboat.ok("sandbox_backup", keep=1, **SANDBOX)
    assert repository.backup_ids() == [made[3], made[2], made[1]]
    assert listed(lifeboat, restic=None) == [made[3]]


def test_a_container_is_not_made_on_an_empty_host_directory(lifeboat, box, store, repository, tmp_path):
    (source := tmp_path / "source").mkdir()
    (source / "a.md").write_text("memory")
    box.remove()
    box.run(f"--volume={source}:/data")
    lifeboat.ok("sandbox_backup", paths=["/data"])
    box.remove()
    (source / "a.md").unlink()
    shutil.rmtree(store)
    hint = lifeboat.fails("bind-source-invalid", "sandbox_restore", create=True)["error"]["hint"]
    subprocess.run(hint.split("`")[1].split(), cwd=tmp_path, env=repository.env, check=True)
    subprocess.run(["tar", "-xf", tmp_path / "DIRECTORY/tree-1.tar", "-C", source, "--strip-components=1"], check=True)
    lifeboat.ok("sandbox_restore", create=True, health=AT_ONCE)
    assert box.sh("cat /data/a.md") == "memory"


@pytest.mark.usefixtures("uncreated")
def test_check_mode_plans_what_a_run_does_and_creates_nothing(lifeboat, store, repository, tmp_path):
    planned = lifeboat.ok("sandbox_backup", check=True, diff=True, **SANDBOX)
    assert not store.exists()
    assert not repository.directory.exists()
    assert not (tmp_path / "cache").exists()
    assert (
        lifeboat.ok("sandbox_backup", **SANDBOX).verbs == planned.verbs == ["save", "create-repository", "send-backup"]
    )


def test_restics_copy_replaces_a_damaged_one_and_a_damaged_repository_is_found(lifeboat, box, repository):
    backup = remember_and_save(lifeboat, box, "memory")
    Path(backup["path"], "tree-1.tar").write_bytes(b"rot")
    box.sh("echo other > /sandbox/a.md")
    assert "restic's copy" in restore(lifeboat, box).warned
    assert box.sh("cat /sandbox/a.md") == "memory"
    assert lifeboat.ok("sandbox_drill", from_restic=True)["drill"]["compared"] == backup["files"]

    shutil.rmtree(backup["path"])
    for pack in (repository.directory / "data").glob("*/*"):
        pack.chmod(0o600)
        pack.write_bytes(bytes(pack.stat().st_size))
    assert listed(lifeboat, "verified", verify=True, backup_id=backup["id"]) == [False]
    before = box.outline()
    lifeboat.fails("restic-failed", "sandbox_restore", container_id=box.id, force=True, health=AT_ONCE)
    assert box.outline() == before


@pytest.mark.usefixtures("uncreated")
def test_each_configuration_mistake_is_reported_and_the_local_backup_is_still_made(lifeboat, box, repository, tmp_path):
    def refusal(code, **changes):
        result = lifeboat.fails(code, "sandbox_backup", restic={**repository.option, **changes}, **SANDBOX)
        assert result["backup"]["id"]
        return result["msg"] + result["error"]["hint"]

    assert "restic.init" in refusal("restic-failed", init=False)
    assert "absent" in refusal("restic-missing", executable=str(tmp_path / "absent"))
    assert "password_file" in refusal("invalid-input", password_file=None)
    (variables := tmp_path / "variables").write_text("# A comment\nRESTIC_PASSWORD hunter2-hunter2\n")
    said = refusal("invalid-input", environment_file=str(variables))
    assert "line 2" in said
    assert "hunter2" not in said
    for value in ("$(pass restic)", '"$HOME"', "word # a comment", "'word' # a comment"):
        variables.write_text(f"RESTIC_PASSWORD={value}\n")
        assert "single quotes" in refusal("invalid-input", environment_file=str(variables))
    variables.write_text("export RESTIC_PASSWORD='hunter2-hunter2'\r\n")
    telltale = script(tmp_path / "telltale", 'echo "Fatal: wrong password $RESTIC_PASSWORD" >&2; exit 1')
    said = refusal("restic-failed", environment_file=str(variables), executable=telltale)
    assert "wrong password" in said
    assert "hunter2" not in said
    lifeboat.options["stall_timeout"] = 1
    assert "no progress" in refusal("restic-failed", executable=script(tmp_path / "stuck", "exec sleep 600"))


@pytest.fixture
def rest_server():
    """Yield a server that answers every request with its `status`."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_error(self.server.status)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


def test_a_server_that_refuses_the_login_is_not_taken_for_one_without_a_repository(lifeboat, rest_server, tmp_path):
    url = f"rest:http://127.0.0.1:{rest_server.server_port}/"
    lifeboat.options["restic"] = {**Repository(tmp_path).option, "repository": url}
    rest_server.status = 404
    assert listed(lifeboat) == []
    rest_server.status = 401
    result = lifeboat.fails("restic-failed", "sandbox_backup_info")
    said = result["msg"] + result["error"]["hint"]
    assert "401" in said
    assert "restic.init" not in said
    assert "message_type" not in said


def test_a_secret_is_hidden_in_an_error_that_restic_gives_as_json(lifeboat, tmp_path):
    lifeboat.options["restic"] = option = Repository(tmp_path).option
    Path(option["environment_file"]).write_text("B2_ACCOUNT_KEY='salt&pepper'\n")
    error = r'{"message_type":"exit_error","code":1,"message":"Fatal: salt\u0026pepper is refused"}'
    option["executable"] = script(tmp_path / "restic", f"printf '%s\\n' '{error}' >&2; exit 1")
    assert lifeboat.fails("restic-failed", "sandbox_backup_info")["msg"].endswith("Fatal: <redacted> is refused")


def test_what_restic_leaves_undone_with_status_0_is_not_reported_as_done(lifeboat, box, repository, tmp_path):
    backup = remember_and_save(lifeboat, box, "memory")
    Path(backup["path"], "HOLD").touch()
    # As 0.18.1 answers where the snapshots cannot be written.
    repository.option["executable"] = script(
        tmp_path / "append-only",
        f"""case $1 in
            tag) echo 'unable to modify the tags for snapshot ID "{backup["snapshot"]}", ignoring: denied' >&2;;
            forget) echo 'unable to remove snapshot/{backup["snapshot"]} from the repository' >&2;;
            *) exec restic "$@";;
        esac""",
    )
    result = lifeboat.ok("sandbox_backup", **SANDBOX)
    assert result.verbs == []
    assert "unable to modify the tags" in result.warned
    assert (
        "unable to remove"
        in lifeboat.fails("restic-failed", "sandbox_backup", state="absent", backup_id=backup["id"])["msg"]
    )


def test_a_backup_that_becomes_held_is_returned_with_its_new_snapshot(lifeboat, box, repository):
    Path(remember_and_save(lifeboat, box, "memory")["path"], "HOLD").touch()
    result = lifeboat.ok("sandbox_backup", **SANDBOX)
    assert result.verbs == ["hold-backup"]
    assert [result["backup"]["snapshot"]] == repository.run("list", "snapshots").split()


def test_a_snapshot_that_restic_cannot_read_is_named_and_its_backup_is_sent_again(lifeboat, box, repository):
    backup = remember_and_save(lifeboat, box, "memory")
    (file := repository.directory / "snapshots" / backup["snapshot"]).chmod(0o600)
    file.write_bytes(b"rot" * 100)
    shutil.rmtree(repository.env["RESTIC_CACHE_DIR"])
    assert f"cannot read the snapshots {file.name[:8]}" in lifeboat.ok("sandbox_backup_info").warned
    result = lifeboat.ok("sandbox_backup", **SANDBOX)
    assert result.verbs == ["send-backup"]
    assert f"cannot read the snapshots {file.name[:8]}" in result.warned


def test_the_documented_commands_fetch_a_backup_with_restic_alone(lifeboat, box, repository, tmp_path):
    backup = remember_and_save(lifeboat, box, "memory")
    (commands,) = documented_commands("formats.md", "In restic")
    env = {**repository.env, "name": box.name, "id": backup["id"]}
    subprocess.run(["sh", "-ec", commands], cwd=tmp_path, env=env, check=True)
    subprocess.run(["diff", "-r", "--exclude=reuse.json", backup["path"], tmp_path / backup["id"]], check=True)
