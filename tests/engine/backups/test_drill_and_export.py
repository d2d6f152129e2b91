"""What is done with a backup while its sandbox is left alone: a drill, and an export for support."""

import contextlib
import json
import os
import sqlite3
import subprocess
import tarfile
from pathlib import Path

import pytest
from support.containers.plain import docker, inspect
from support.containers.proxy import kill_after, refuse
from support.hosts.eavesdropper import Secrets
from support.openshell.steps import archive_of
from support.storage.backups import SANDBOX, remember_and_save


def drills_of(image):
    return docker("ps", "--all", "--quiet", "--filter=label=lifeboat.drill", f"--filter=ancestor={image}").split()


@pytest.fixture
def database(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "a.db")) as database:
        database.execute("CREATE TABLE rows (token)")
    return tmp_path / "a.db"


def settled(container):
    """Inspect it, with its mounts in a fixed order, which the engine does not give."""
    found = inspect(container)
    return {**found, "Mounts": sorted(found["Mounts"], key=lambda mount: mount["Destination"])}


def test_a_drill_uses_a_container_that_no_gateway_or_network_can_see(nemo, sandbox, proxy, database, store):
    (container,) = sandbox.containers()
    docker("cp", database, f"{container}:/sandbox")
    backup, before, seen = nemo.ok("sandbox_backup")["backup"], settled(container), []
    proxy.on("DELETE /containers/", lambda call: (seen.append(inspect(call.line.split("/")[2][:64])), call.relay()))

    result = nemo.ok("sandbox_drill", docker_host=proxy.url)

    assert result["changed"] is False
    assert result["drill"]["databases"] == [{"path": "/sandbox/a.db", "check": "ok"}]
    assert 0 < result["drill"]["compared"] <= backup["files"]
    (used,) = seen
    assert used["HostConfig"]["NetworkMode"] == "none"
    assert used["State"]["Status"] == "created"
    assert used["Mounts"] == []
    assert [label for label in used["Config"]["Labels"] if "openshell" in label] == []
    assert not any(container in request for request in proxy.changes)
    assert drills_of(before["Image"]) == []
    assert settled(container) == before
    assert os.listdir(store) == [sandbox.name]


def test_a_drill_fails_if_the_restore_would_and_leaves_nothing(lifeboat, box, proxy):
    box.run(f"--volume={box.name}:/sandbox/db")
    box.sh("echo row > /sandbox/db/data")
    backup = remember_and_save(lifeboat, box, "memory")
    box.remove()
    assert lifeboat.ok("sandbox_drill", check=True)["drill"]["compared"] is None
    assert proxy.changes == []
    proxy.on("PUT /containers/", refuse("", status=200))
    lifeboat.fails("restore-mismatch", "sandbox_drill")
    assert drills_of(box.image) == []
    proxy.on("PUT /containers/", kill_after)
    with contextlib.suppress(AssertionError):
        lifeboat.attempt("sandbox_drill")
    assert lifeboat.ok("sandbox_drill")["drill"]["compared"] == backup["files"]
    assert drills_of(box.image) == []
    lifeboat.fails("image-missing", "sandbox_drill", image="lifeboat-test-absent")
    Path(backup["path"], "tree-1.tar").write_bytes(b"rot")
    lifeboat.fails("backup-corrupt", "sandbox_drill")


def test_a_drill_starts_the_workload_with_nothing_shared(lifeboat, box, proxy, tmp_path):
    (shared := tmp_path / "shared").mkdir()
    workload = "echo started >> /shared/log; test -f /sandbox/a.md -a $MODE = agent && exec nemoclaw-start"
    flags = f"--volume={shared}:/shared", "--env=MODE=agent", "--cap-add=NET_ADMIN", "--publish=127.0.0.1::18789"
    docker("create", f"--name={box.name}", *flags, box.image, "sh", "-c", workload)
    broken = lifeboat.ok("sandbox_backup")["backup"]["id"]
    (tmp_path / "a.md").touch()
    docker("cp", tmp_path / "a.md", f"{box.name}:/sandbox")
    lifeboat.ok("sandbox_backup")
    seen, health = [], {"http": {"port": 18789, "path": "/health"}, "settle": 0}
    proxy.on("DELETE /containers/", lambda call: (seen.append(inspect(call.line.split("/")[2][:64])), call.relay()))

    assert lifeboat.ok("sandbox_drill", start=True, health=health)["drill"]["healthy_by"] == "health.http"

    (used,) = seen
    host = used["HostConfig"]
    assert (host["NetworkMode"], host["CapAdd"], host["PortBindings"] or None, used["Mounts"]) == (
        "none",
        None,
        None,
        [],
    )
    assert list(shared.iterdir()) == []
    assert "exited" in lifeboat.fails("agent-unhealthy", "sandbox_drill", backup_id=broken, start=True)["msg"]
    proxy.on("POST /containers/.*/start", kill_after)
    lifeboat.fails("transaction-abandoned", "sandbox_drill", start=True)
    assert drills_of(box.image) == []


def test_a_drill_starts_a_sandboxs_agent_without_its_gateway(nemo, running):
    nemo.ok("sandbox_backup")
    before = settled(running.containers()[0])
    drill = nemo.ok("sandbox_drill", start=True, health={"settle": 0})["drill"]
    assert drill["healthy_by"] == "the agent's health endpoint"
    assert settled(*running.containers()) == before


def files_in(export):
    with tarfile.open(export) as tar:
        return {each.name.partition("/")[2]: tar.extractfile(each).read().decode() for each in tar if each.isreg()}


def test_an_export_holds_no_planted_credential_and_lists_what_it_left_out(lifeboat, box, client, database, tmp_path):
    secret = Secrets()
    config = {"gateway": {"auth": {"token": secret("json")}}, "mcp": {"args": ["--api-key", secret("flag")]}, "a": 1}
    files = {
        "a.md": f"The cat is called Bosun. I pasted {secret('variable')} and {secret('prose', 'sk-proj-')}.\n",
        "identity/device.json": json.dumps({"d": secret("device")}),
        "openclaw.json": json.dumps(config),
        "commented.json": f'{{\n // a comment\n "apiKey": "{secret("commented")}"\n}}',
        "config.yaml": f"# a comment\nmodel: small\npassword: |\n  {secret('block')}\nurl: https://u:{secret('url')}@h/\n",
        ".env": f"MODEL=small\nexport SLACK_BOT_TOKEN='{secret('env')}'\n",
        "blob": f"\0{secret('binary')}",
    }
    box.run(f"--env=API_TOKEN={secret('variable')}", f"--label=note={secret('label')}")
    client.put_archive(box.id, "/sandbox", archive_of({name: text.encode() for name, text in files.items()}))
    docker("cp", database, f"{box.name}:/sandbox")
    lifeboat.ok("sandbox_backup", **SANDBOX)
    dest = tmp_path / "support.tar.gz"

    planned = lifeboat.ok("sandbox_export", dest=dest, check=True)
    assert not dest.exists()
    result = lifeboat.ok("sandbox_export", dest=dest)

    exported, lists = files_in(dest), result["export"]
    assert secret.found_in(json.dumps([exported, result])) == set()
    assert lists == planned["export"]
    assert lists["removed"] == ["/sandbox/identity/device.json"]
    edited = [".env", "a.md", "commented.json", "config.yaml", "openclaw.json"]
    assert sorted(lists["redacted"]) == [f"/sandbox/{name}" for name in edited]
    unread = {each["path"]: each["reason"] for each in lists["not_inspected"]}
    assert unread == {"/sandbox/a.db": "database", "/sandbox/blob": "binary"}
    assert "Bosun" in exported["files/sandbox/a.md"]
    assert "model: small" in exported["files/sandbox/config.yaml"]
    assert not lifeboat.ok("sandbox_export", dest=dest)["changed"]
    lifeboat.fails("invalid-input", "sandbox_export", dest=database)


PLANTED = {
    "a.js": 'const apiKey = "SECRET";',
    "a.ts": "const token: string = `SECRET`;",
    "secrets.yaml": "database: SECRET",
    "a.ini": "API_KEY_FOR_STAGING=SECRET",
    "hook.md": "Post to https://hooks.example/services/T0/B0/SECRET now",
    "pod.yaml": "env:\n  - name: DB_PASSWORD\n    value: SECRET",
    "a.json5": '{db: {user: "me", password: "two SECRET"}}',
    "note.md": "- **API key**: SECRET",
    "a.xml": "<server><password>SECRET</password></server>",
    "a.toml": 'token = """\nSECRET\n"""',
    "curl.sh": "curl -s -u me:SECRET https://a.example",
    "mysql.sh": "mysql -u root -pSECRET db",
    "export.sh": "export A=1 DB_PASSWORD='two SECRET'",
    ".netrc.bak": "machine a login b password SECRET",
    ".env.local": "DB=SECRET",
    "maps.md": "It is AIzaSECRET00000",
    "shop.md": "It is sk_live_SECRET",
}


def test_an_export_knows_credentials_in_code_markup_and_commands(lifeboat, box, client, tmp_path):
    secret = Secrets()
    files = {name: text.replace("SECRET", secret(name)).encode() for name, text in PLANTED.items()}
    harmless = 'See https://a.example/docs/page and run `curl -s x`. let name = "Bosun";\n<b>bold</b>\n'
    box.run()
    client.put_archive(box.id, "/sandbox", archive_of({**files, "harmless.md": harmless.encode()}))
    lifeboat.ok("sandbox_backup", **SANDBOX)
    lists = lifeboat.ok("sandbox_export", dest=(dest := tmp_path / "support.tar.gz"))["export"]
    assert secret.found_in(json.dumps(files_in(dest))) == set()
    assert sorted(lists["removed"] + lists["redacted"]) == sorted(f"/sandbox/{name}" for name in PLANTED)


def test_a_redacted_copy_is_never_restored(lifeboat, box, proxy, store, tmp_path):
    box.run()
    remember_and_save(lifeboat, box, "memory")
    lifeboat.ok("sandbox_export", dest=(dest := tmp_path / "support.tar.gz"))
    subprocess.run(["tar", "-xf", dest, "-C", store / box.name], check=True)
    (unpacked,) = (store / box.name).glob("*-export")
    lifeboat.fails("backup-redacted", "sandbox_restore", container_id=box.id, backup_id=unpacked.name)
    disguised = unpacked.rename(unpacked.with_name("20990101T000000000000Z-regular"))
    for reference in (disguised.name, "latest"):
        refused = {"container_id": box.id, "backup_id": reference, "allow_other_identity": True}
        lifeboat.fails("backup-redacted", "sandbox_restore", **refused)
    assert proxy.changes == []
