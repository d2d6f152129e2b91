"""Restores into another image of an agent, and from NemoClaw's own snapshots."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest
from support.containers.images import sandbox_image
from support.containers.plain import shell, tree
from support.openshell.steps import archive_of
from support.scenes import AT_ONCE, MEMORY, MEMORY_FILE, install_nemoclaw, remember

pytestmark = pytest.mark.august

HOME = "/sandbox/.openclaw"
MARKER = "[STRIPPED_BY_MIGRATION]"
OLD_CONFIG = {"gateway": {"port": 1}, "mcp": {"servers": {"notes": {}}}, "channels": {"slack": {"on": True}}}
NEW_CONFIG = {"gateway": {"port": 2}, "update": {"check": False}}
STAMP = "2026-08-21T10-15-30-123Z"


def write(client, container, files):
    texts = {name: text if isinstance(text, str) else json.dumps(text) for name, text in files.items()}
    client.put_archive(container, HOME, archive_of({name: text.encode() for name, text in texts.items()}))
    shell(container, f"chown -R sandbox:sandbox {HOME}")


def read(container, name):
    return shell(container, f"cat {HOME}/{name} 2>/dev/null || echo absent")


def restore(nemo, container, **options):
    return nemo.ok("sandbox_restore", container_id=container, health=AT_ONCE, **options)


def reasons(result):
    return {each["path"]: each["reason"] for each in result["left_out"]}


@pytest.fixture(scope="module")
def new_image(client, image_tag):
    files = {"openclaw.json": json.dumps(NEW_CONFIG), "extensions/nemoclaw/a.js": "new", "identity/a": "new"}
    return sandbox_image(
        client, image_tag("agent-2"), files={f"{HOME}/{name}": text for name, text in files.items()}, august=True
    )


@pytest.fixture
def container(client, running):
    (container,) = running.containers()
    remember(container)
    files = {"extensions/nemoclaw/a.js": "old", "extensions/mine/a.js": "mine", "identity/a": "old"}
    write(client, container, {**files, "openclaw.json": OLD_CONFIG, "workspace-b/a.md": "second", "stray": "stray"})
    return container


def test_a_new_image_gets_the_declared_state_and_keeps_what_it_owns(nemo, container, gateway, name, new_image):
    nemo.ok("sandbox_backup", paths=[f"{HOME}/stray"], label="undeclared")
    nemo.ok("sandbox_backup")
    gateway.delete_sandbox(name)
    (new,) = gateway.create_sandbox(name, new_image, started=True).containers()
    before = tree(new, "/sandbox")
    nemo.fails("backup-not-found", "sandbox_restore", container_id=new)

    result = restore(nemo, new, allow_other_identity=True)

    expected = {"extensions/nemoclaw/a.js": "new", "extensions/mine/a.js": "mine", "identity/a": "new"}
    expected.update({"workspace/memory/a.md": MEMORY, "workspace-b/a.md": "second", "stray": "absent"})
    assert {file: read(new, file) for file in expected} == expected
    assert json.loads(config := read(new, "openclaw.json")) == {**NEW_CONFIG, "mcp": OLD_CONFIG["mcp"], "channels": {}}
    assert read(new, "openclaw.json.last-good") == config
    assert read(new, ".config-hash").split() == [hashlib.sha256(f"{config}\n".encode()).hexdigest(), "openclaw.json"]
    left_out = {f"{HOME}/stray": "undeclared", f"{HOME}/identity": "image-owned"}
    assert {**left_out, f"{HOME}/extensions/nemoclaw": "image-owned"}.items() <= reasons(result).items()
    restore(nemo, new, backup_id=result["safety_backup_id"])
    assert tree(new, "/sandbox") == before
    assert (Path(result["backup"]["path"]) / "HOLD").exists()
    restore(nemo, new, backup_id="undeclared", allow_other_identity=True)
    assert read(new, "stray") == "stray"


@pytest.mark.parametrize(
    ("saved", "chosen"),
    [({"scope": "declared"}, {}), ({}, {"only": [f"{HOME}/openclaw.json"]})],
    ids=["declared", "only"],
)
@pytest.mark.sweep
def test_a_configuration_that_is_restored_alone_gets_its_seal(nemo, container, client, saved, chosen):
    nemo.ok("sandbox_backup", **saved)
    write(
        client, container, {"openclaw.json": NEW_CONFIG, "openclaw.json.last-good": NEW_CONFIG, ".config-hash": "new"}
    )
    restore(nemo, container, **chosen)
    assert read(container, "openclaw.json") == read(container, "openclaw.json.last-good") == json.dumps(OLD_CONFIG)
    assert read(container, ".config-hash") == shell(container, f"cd {HOME}; sha256sum openclaw.json")


def test_a_recreate_with_declared_scope_carries_the_declared_state_and_holds_the_rest(
    nemo, container, new_image, error_heals
):
    result = nemo.ok("sandbox_recreate", container_id=container, image=new_image, scope="declared", health=AT_ONCE)
    new = result["transaction"]["new_id"]
    files = ("workspace/memory/a.md", "extensions/nemoclaw/a.js", "stray")
    assert [read(new, file) for file in files] == [MEMORY, "new", "absent"]
    assert json.loads(read(new, "openclaw.json"))["gateway"] == NEW_CONFIG["gateway"]
    assert nemo.ok("sandbox_backup_info")["backups"][0]["held"]


def test_a_declared_backup_holds_and_restores_only_what_the_manifest_names(nemo, container, client, gateway):
    manifest = "state_dirs: [workspace, {path: identity, backup: false}]\nstate_files: [stray]\n"
    install_nemoclaw(gateway.nemoclaw_dir, {"agents/openclaw/manifest.yaml": manifest})
    backup = nemo.ok("sandbox_backup", scope="declared")["backup"]
    write(client, container, dict.fromkeys(("stray", "identity/a", "workspace-b/a.md"), "later"))
    assert nemo.ok("sandbox_backup", check=True)["backup"]["files"] > backup["files"]
    assert restore(nemo, container)["changes"]["changed"] == [f"{HOME}/stray"]
    assert [read(container, file) for file in ("stray", "identity/a", "workspace-b/a.md")] == [
        "stray",
        "later",
        "later",
    ]


def test_a_configuration_that_cannot_be_merged_stops_the_restore_before_the_sandbox(nemo, container, client, running):
    write(client, container, {"openclaw.json": "// a comment\n{}"})
    nemo.ok("sandbox_backup")
    write(client, container, {"openclaw.json": NEW_CONFIG})
    result = nemo.fails("restore-conflict", "sandbox_restore", container_id=container, scope="declared")
    assert "openclaw.json" in result["msg"]
    assert result["actions"] == []


def test_a_plain_container_declares_nothing(lifeboat, box):
    box.run()
    lifeboat.fails("invalid-input", "sandbox_backup", scope="declared")


@pytest.fixture
def snapshot(gateway, name):
    directory = gateway.nemoclaw_dir / "rebuild-backups" / name / STAMP
    manifest = {"version": 1, "sandboxName": name, "timestamp": STAMP, "agentType": "openclaw", "dir": HOME}
    manifest.update(agentVersion="2026.7.1", name="before-upgrade", stateFiles=[{"path": "openclaw.json"}])
    manifest.update(stateDirs=["workspace", "agents", "skills"], failedBackupDirs=["skills"])
    servers = {"notes": {"token": MARKER, "url": "saved"}, "gone": {"token": MARKER}}
    files = {
        "rebuild-manifest.json": json.dumps(manifest),
        "openclaw.json": json.dumps({"mcp": {"servers": servers}}),
        "workspace/memory/a.md": "from the snapshot",
        "workspace/.env": f"MODEL=saved\nAPI_KEY={MARKER}\n",
        "agents/servers.json": json.dumps([{"url": "saved", "token": MARKER}]),
        "agents/config.yaml": f"model: saved\napi_key: '{MARKER}'\n",
    }
    for file, text in files.items():
        (directory / file).parent.mkdir(parents=True, exist_ok=True)
        (directory / file).write_text(text)
    (broken := directory.with_name("2026-01-01T00-00-00-000Z")).mkdir()
    (broken / "rebuild-manifest.json").write_text("{")
    yield directory
    shutil.rmtree(directory.parent)


@pytest.mark.parametrize("scope", ["auto", "all"])
@pytest.mark.sweep
def test_a_snapshot_of_nemoclaws_is_restored_without_its_marker_over_a_working_value(
    nemo, container, client, snapshot, scope
):
    working = {"gateway": {"port": 1}, "mcp": {"servers": {"notes": {"token": "works", "url": "later"}}}}
    files = {"workspace/.env": "MODEL=later\nAPI_KEY=works\n", "agents/config.yaml": "model: later\napi_key: works\n"}
    kept = {"skills/a.md": "unsaved", "agents/auth-profiles.json": '{"key": "works"}'}
    kept["agents/servers.json"] = '[{"url": "later", "token": "works"}]'
    write(client, container, {**files, **kept, "openclaw.json": working, "workspace/later.md": "later"})
    before = tree(container, "/sandbox")
    good, bad = nemo.ok("sandbox_backup_info")["nemoclaw_snapshots"]
    assert good["label"] == "before-upgrade"
    assert good["failed"] == ["skills"]
    assert bad["error"]["code"] == "backup-corrupt"

    result = restore(nemo, container, backup_id=good["id"], scope=scope)

    assert shell(container, f"cat {MEMORY_FILE}", user="sandbox") == "from the snapshot"
    assert read(container, "workspace/.env").split() == ["MODEL=saved", "API_KEY=works"]
    assert sorted(read(container, "agents/config.yaml").splitlines()) == ["api_key: works", "model: saved"]
    config = json.loads(read(container, "openclaw.json"))
    assert config["gateway"] == {"port": 1}
    assert config["mcp"]["servers"]["notes"] == {"token": "works", "url": "saved"}
    assert {file: read(container, file) for file in (*kept, "workspace/later.md")} == {
        **kept,
        "workspace/later.md": "absent",
    }
    assert "openclaw.json" in result.warned
    assert reasons(result)[f"{HOME}/skills"] == "not-in-snapshot"
    assert "servers.json" in result.warned
    assert "config.yaml" not in result.warned
    restore(nemo, container, backup_id=result["safety_backup_id"])
    assert tree(container, "/sandbox") == before
