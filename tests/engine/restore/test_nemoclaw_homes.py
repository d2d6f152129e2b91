"""State as NemoClaw keeps it from v0.0.131: all of /sandbox, partly on a volume, and backed up as one archive."""

import hashlib
import io
import json
import shutil
import subprocess
import tarfile

import pytest
from support.containers.images import SANDBOX_UID, sandbox_image
from support.containers.plain import shell, tree
from support.scenes import AT_ONCE, MEMORY, MEMORY_FILE, install_nemoclaw, remember

STAMP = "2026-10-20T10-15-30-123Z"
ID = f"nemoclaw-{STAMP}"
MARKER = "[STRIPPED_BY_MIGRATION]"
CONFIG, DEVICE = "/sandbox/.openclaw/openclaw.json", "/sandbox/.openclaw/identity/device.json"
PROFILES, DATABASE = "/sandbox/.openclaw/agents/auth-profiles.json", "/sandbox/.openclaw/state/openclaw.sqlite"
NEMOCLAWS = "/sandbox/.nemoclaw/config.json"


def write(container, files, user="sandbox"):
    lines = (f"mkdir -p $(dirname {path}); echo '{text}' > {path}" for path, text in files.items())
    shell(container, "\n".join(lines), user=user)


def read(container, *paths):
    return shell(container, "\n".join(f"cat {path} 2>/dev/null || echo absent" for path in paths)).splitlines()


def restore(nemo, container, **options):
    return nemo.ok("sandbox_restore", container_id=container, health=AT_ONCE, **options)


@pytest.fixture
def container(running):
    remember(container := running.containers()[0])
    return container


@pytest.fixture
def keep(gateway, name):
    """Store an archive as NemoClaw does, with these fields changed in its manifest."""
    directory = gateway.nemoclaw_dir / "rebuild-backups" / name / STAMP
    directory.mkdir(parents=True)

    def store(archive, state=None, **fields):
        (directory / "native-home.tar").write_bytes(archive)
        native = {"root": "/sandbox", "archive": "native-home.tar", "sha256": hashlib.sha256(archive).hexdigest()}
        manifest = {"version": 2, "sandboxName": name, "timestamp": STAMP, "agentType": "openclaw"}
        manifest.update(agentVersion="2026.10.5", backupComplete=True, nativeState={**native, **(state or {})})
        (directory / "rebuild-manifest.json").write_text(json.dumps({**manifest, **fields}))
        return directory / "native-home.tar"

    yield store
    shutil.rmtree(directory.parent)


def packed(directory, files):
    """Pack a home with the host's tar, and with the host's owners, as NemoClaw does for a stopped sandbox."""
    for path, text in files.items():
        (file := directory / path.removeprefix("/sandbox/")).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{text}\n")
    return subprocess.check_output(["tar", "-C", directory, "--hard-dereference", "-cf", "-", "."])


def test_an_archive_of_the_home_is_restored_to_layer_and_volume_with_the_keys_that_work(
    nemo, container, keep, tmp_path
):
    (home := tmp_path / "home").mkdir()
    (home / "tool").touch()
    (home / "tool").chmod(0o4755)
    (home / "link").symlink_to("/etc/motd")
    long_name = f"/sandbox/project/{'n' * 120}.md"
    saved = {MEMORY_FILE: "saved", long_name: "saved", DATABASE: "saved", "/sandbox/.bashrc": "saved"}
    saved[CONFIG] = '{"gateway":{"port":1},"mine":"saved"}   '
    saved[DEVICE], saved[PROFILES] = '{"nemoclawSanitizedDeviceIdentity":1}', f'{{"key":"{MARKER}","use":"saved"}}'
    saved["/sandbox/.openclaw/credentials/gone.json"] = f'{{"token":"{MARKER}"}}'
    saved["/sandbox/.hermes/.env"] = "MODEL=saved\n          "
    keep(packed(home, saved))
    now = {CONFIG: '{"gateway":{"auth":{"token":"works"}}}', DEVICE: "works", PROFILES: '{"key":"works"}'}
    now.update({NEMOCLAWS: "the image", f"{DATABASE}-wal": "later", "/sandbox/later": "later"})
    write(container, {**now, "/sandbox/.hermes/.env": "MODEL=later\nAPI_SERVER_KEY=works"})
    write(container, {"/sandbox/.bashrc": "the image"}, user="root")
    before = tree(container, "/sandbox")
    (listed,) = nemo.ok("sandbox_backup_info")["nemoclaw_snapshots"]
    assert listed["id"] == ID
    assert listed["agent_version"] == "2026.10.5"
    assert listed["error"] is None

    result = restore(nemo, container, backup_id=ID)

    assert read(container, MEMORY_FILE, long_name, DATABASE) == ["saved"] * 3
    assert read(container, f"{DATABASE}-wal", "/sandbox/later") == ["absent"] * 2
    assert read(container, NEMOCLAWS, "/sandbox/.bashrc", DEVICE) == ["the image", "the image", "works"]
    assert read(container, "/sandbox/.hermes/.env") == ["MODEL=saved", "API_SERVER_KEY=works"]
    config = {"gateway": {"port": 1, "auth": {"token": "works"}}, "mine": "saved"}
    assert json.loads("".join(read(container, CONFIG))) == config
    assert json.loads("".join(read(container, PROFILES))) == {"key": "works", "use": "saved"}
    assert "gone.json" in result.warned
    assert "auth-profiles" not in result.warned
    assert result["left_out"] == [{"path": "/sandbox/.bashrc", "reason": "image-owned"}]
    assert shell(container, "find /sandbox ! -user sandbox; readlink /sandbox/link") == "/sandbox/.bashrc\n/etc/motd"
    assert shell(container, "stat -c '%u %a' /sandbox/tool") == f"{SANDBOX_UID} 755"
    assert not restore(nemo, container, backup_id=ID)["changed"]
    restore(nemo, container, backup_id=result["safety_backup_id"])
    assert tree(container, "/sandbox") == before


def test_one_path_comes_back_from_an_archive(nemo, container, keep, tmp_path):
    keep(packed(tmp_path / "home", {MEMORY_FILE: "saved", "/sandbox/other": "saved"}))
    restore(nemo, container, backup_id=ID, only=[MEMORY_FILE])
    assert read(container, MEMORY_FILE, "/sandbox/other") == ["saved", "absent"]


def tar_of(*members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.GNU_FORMAT) as archive:
        for name, kind, target in members:
            info = tarfile.TarInfo(name)
            info.type, info.linkname = kind, target
            archive.addfile(info)
    return buffer.getvalue()


def test_an_archive_that_is_damaged_unfinished_or_malformed_is_refused_before_the_stop(nemo, container, keep):
    def refused(code):
        result = nemo.fails(code, "sandbox_restore", container_id=container, backup_id=ID)
        assert result["actions"] == []
        return result["msg"]

    top, file = (".", tarfile.DIRTYPE, ""), ("./a", tarfile.REGTYPE, "")
    for members, named in [
        ([], "is empty"),
        ([top, ("./../etc/motd", tarfile.REGTYPE, "")], "../etc/motd"),
        ([top, ("/etc/motd", tarfile.REGTYPE, "")], "/etc/motd"),
        ([top, ("./out", tarfile.SYMTYPE, "/etc"), ("./out/motd", tarfile.REGTYPE, "")], "out/motd"),
        ([top, file, file], "twice"),
        ([top, ("./a", tarfile.LNKTYPE, "../etc/passwd")], "hard link"),
        ([top, ("./a", tarfile.BLKTYPE, "")], "device"),
    ]:
        keep(tar_of(*members))
        assert named in refused("backup-corrupt")
    good = tar_of(top, file)
    keep(good).write_bytes(tar_of(top))
    assert "checksum" in refused("backup-corrupt")
    keep(good).unlink()
    assert "is missing" in refused("backup-corrupt")
    keep(good, {"archive": "../other.tar"})
    assert "nativeState.archive" in refused("backup-corrupt")
    keep(good, {"root": "/etc"})
    assert "/etc" in refused("backup-identity-mismatch")
    keep(good, agentType="hermes")
    assert "hermes" in refused("backup-identity-mismatch")
    keep(good, backupComplete=False)
    assert "did not finish" in refused("backup-incomplete")
    keep(good, version=3)
    assert "version 3" in refused("format-unsupported")


def test_all_of_the_home_is_declared_and_goes_into_a_new_image_unmerged(
    nemo, container, gateway, name, client, image_tag
):
    files = {"/sandbox/project/a": "mine", "/sandbox/.openclaw/stray": "mine", CONFIG: "// mine"}
    write(container, {**files, NEMOCLAWS: "old"})
    assert nemo.ok("sandbox_backup", scope="declared", label="declared")["backup"]["paths"] == ["/sandbox"]
    whole = nemo.ok("sandbox_backup")["backup"]["id"]
    gateway.delete_sandbox(name)
    image = sandbox_image(client, image_tag("agent-2"), files={NEMOCLAWS: "new\n", CONFIG: "{}"})
    (new,) = gateway.create_sandbox(name, image).containers()

    for backup, left_out in (("declared", []), (whole, [{"path": NEMOCLAWS, "reason": "image-owned"}])):
        result = restore(nemo, new, backup_id=backup, allow_other_identity=True)
        assert read(new, *files, MEMORY_FILE, NEMOCLAWS) == [*files.values(), MEMORY, "new"]
        assert result["left_out"] == left_out
        assert "does not declare" not in result.warned
        shell(new, f"rm {' '.join(files)}")


def test_the_installed_release_decides_what_is_declared_unless_the_profile_does(nemo, container, gateway, name):
    def declared(**options):
        return nemo.ok("sandbox_backup", scope="declared", check=True, **options)["backup"]["paths"]

    gateway.update_row(name, nemoclawVersion="0.0.113")
    assert declared() == ["/sandbox/.openclaw"]
    install_nemoclaw(gateway.nemoclaw_dir, {".version": "0.0.130\n"})
    assert declared() == ["/sandbox/.openclaw"]
    install_nemoclaw(gateway.nemoclaw_dir, {"dist/build-identity.json": '{"nemoclawVersion": "0.0.131-2-gabcdef0"}'})
    assert declared() == ["/sandbox"]
    assert declared(profile={"state_dirs": ["workspace"]}) == ["/sandbox/.openclaw"]


def test_a_backup_by_the_earlier_lists_is_still_merged_after_an_upgrade(nemo, container, gateway, name):
    write(container, {CONFIG: '{"gateway": {"port": 1}, "mcp": {}}'})
    gateway.update_row(name, nemoclawVersion="0.0.113")
    nemo.ok("sandbox_backup", scope="declared")
    write(container, {CONFIG: '{"gateway": {"port": 2}}', "/sandbox/later": "later"})
    gateway.update_row(name, nemoclawVersion="0.0.145")
    restore(nemo, container, scope="declared")
    config = json.loads("".join(read(container, CONFIG)))
    assert config["gateway"] == {"port": 2}
    assert "mcp" in config
    assert read(container, "/sandbox/later") == ["later"]
