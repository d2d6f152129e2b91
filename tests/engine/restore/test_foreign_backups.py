"""A malicious backup with valid checksums is refused before the container is touched."""

import os
import tarfile

import pytest
from support.collection import Lifeboat, forget
from support.containers.plain import Box, docker
from support.containers.proxy import Proxy
from support.scenes import AT_ONCE
from support.storage import forgery
from support.storage.forgery import changes, directories, entry, member, tree

ALL = {"paths": []}
CARRY = {"outside_changes": "carry"}
SANDBOX = tree("/sandbox")


def disguised(raw):
    """Return a forged entry that the index lists as /sandbox/x."""
    return [tree("/sandbox", entry("/sandbox/x", raw=raw))]


def pax(**records):
    return member("sandbox/x", pax_headers=records)


INCONSISTENT = {
    "dot-dot": [tree("/sandbox", entry("/sandbox/../etc/x"))],
    "beside-the-root": [tree("/sandbox", entry("/etc/x"))],
    "through-its-own-symlink": [
        tree("/sandbox", entry("/sandbox/l", "symlink", target="/host"), entry("/sandbox/l/x"))
    ],
    "through-the-targets-symlink": [tree("/sandbox", entry("/sandbox/to-host/x"))],
    "folder-then-symlink": [
        tree("/sandbox", *directories("/sandbox/l"), entry("/sandbox/l", "symlink", target="/host"))
    ],
    "hard-link-to-outside": [tree("/sandbox", entry("/sandbox/x", "hardlink", target="/etc/passwd"))],
    "hard-link-to-itself": [tree("/sandbox", entry("/sandbox/x", "hardlink", target="/sandbox/x"))],
    "linked-to-outside": [tree("/sandbox", entry("/sandbox/x", linked_to="/etc/passwd"))],
    "overlay-redirect": [tree("/sandbox", entry("/sandbox/x", "folder", xattrs={"trusted.overlay.redirect": "/etc"}))],
    "negative-owner": [tree("/sandbox", entry("/sandbox/x", uid=-1))],
    "tar-has-dot-dot": disguised(member("sandbox/../host/x")),
    "tar-has-an-absolute-name": disguised(member("/sandbox/x")),
    "tar-has-a-symlink": disguised(member("sandbox/x", tarfile.SYMTYPE, b"", linkname="/host")),
    "tar-has-other-content": disguised(member("sandbox/x", content=b"FORGED")),
    "tar-has-setuid": disguised(member("sandbox/x", mode=0o4755)),
    "tar-has-more": disguised(member("sandbox/x") + member("host/x")),
    "tar-has-less": disguised(b""),
    "pax-path": disguised(pax(path="host/x")),
    "pax-size": disguised(pax(size="-512")),
    "pax-xattr": disguised(pax(**{"SCHILY.xattr.security.capability": "all"})),
    "pax-sparse": disguised(pax(**{"GNU.sparse.name": "host/x"})),
    "pax-global": disguised(member("g", tarfile.XGLTYPE, b"15 path=host/x\n") + member("sandbox/x")),
    "pax-chain": disguised(member("x", tarfile.XHDTYPE, b"") * 5000 + member("sandbox/x")),
    "gnu-long-name": disguised(member("n", tarfile.GNUTYPE_LONGNAME, b"host/x\0") + member("sandbox/x")),
    "entry-inside-a-folder-entry": [
        tree("/sandbox", entry("/sandbox/x", "folder", raw=member("sandbox/x", tarfile.DIRTYPE, member("host/x"))))
    ],
    "root-is-undeclared": [tree("/etc")],
    "root-is-everything": [tree("/")],
    "tree-deletes": [tree("/sandbox", deleted=["/etc/passwd"])],
    "part-is-named-by-a-path": [tree("/sandbox", name="../tree-1")],
    "layer-beside-paths": [SANDBOX, changes("layer", entry("/x"))],
    "outside-without-carry": [SANDBOX, changes("outside", entry("/x"), restored=True)],
    "parents-holds-a-file": [SANDBOX, changes("parents", entry("/x"))],
    "parents-holds-another-folder": [SANDBOX, changes("parents", *directories("/etc"))],
    "parents-deletes": [SANDBOX, changes("parents", deleted=["/etc"])],
    "one-part-links-for-the-next": [
        tree("/sandbox", entry("/sandbox/l", "symlink", target="/host")),
        tree("/sandbox/l/x", name="tree-2"),
    ],
}
CASES = {
    **{name: ("backup-corrupt", parts, None) for name, parts in INCONSISTENT.items()},
    "scope-has-dot-dot": ("backup-corrupt", [tree("/etc")], {"paths": ["/sandbox/../etc"]}),
    "writes-what-it-excludes": ("backup-corrupt", [tree("/sandbox", entry("/sandbox/x"))], {"excludes": ["x"]}),
    "deletes-everything": ("backup-corrupt", [changes("layer", deleted=["/"])], ALL),
    "deletes-by-another-spelling": ("backup-corrupt", [changes("layer", deleted=["/h\udcc3\udcb4te"])], ALL),
    "writes-what-is-not-read-back": ("backup-corrupt", [changes("layer", entry("/x"), reads=[])], ALL),
    "huge-header": ("limit-exceeded", disguised(member("x", tarfile.XHDTYPE, b"", size=1 << 40)), None),
    "root-is-a-bind-mount": ("restore-conflict", [tree("/host")], {"paths": ["/host"]}),
    "root-in-a-bind-mount": ("restore-conflict", [tree("/host/x", storage="volume")], {"paths": ["/host/x"]}),
    "root-behind-a-symlink": ("restore-conflict", [tree("/sandbox/to-host/x")], {"paths": ["/sandbox/to-host/x"]}),
    "root-below-a-file": ("restore-conflict", [tree("/etc/motd/x")], {"paths": ["/etc/motd/x"]}),
    "volume-becomes-a-link": ("restore-conflict", [tree("/data", entry("/data", "symlink", target="/host"))], ALL),
    "fills-a-bind-mount": ("restore-conflict", [changes("layer", *directories("/host"), entry("/host/x"))], ALL),
    "file-above-a-bind-mount": ("restore-conflict", [tree("/run", entry("/run/app"))], {"paths": ["/run"]}),
    "deletes-a-bind-mount": ("restore-conflict", [SANDBOX, changes("outside", deleted=["/host"])], CARRY),
    "deletes-in-a-bind-mount": ("restore-conflict", [changes("layer", deleted=["/host/precious"])], ALL),
    "deletes-above-a-bind-mount": ("restore-conflict", [changes("layer", deleted=["/run"])], ALL),
    "moves-a-bind-mount-by-the-middle-of-a-chain": (
        "restore-conflict",
        [changes("outside", entry("/second", "symlink", target="/sandbox")), SANDBOX],
        CARRY,
    ),
    "moves-a-bind-mount-into-the-state": (
        "restore-conflict",
        [changes("outside", *directories("/var"), entry("/var/run", "symlink", target="/sandbox")), SANDBOX],
        CARRY,
    ),
}


class Target:
    def __init__(self, image, host):
        self.box, self.host, self.proxy = Box(f"lb-{os.urandom(4).hex()}", image), host, Proxy()
        (host / "precious").write_text("the host's")
        # The image links /var/run to /run.
        self.id = self.box.run(
            *(f"--volume={host}:{place}" for place in ("/host", "/hôte", "/var/run/app/host", "/first/host")), "-v/data"
        )
        self.box.sh("ln -s /host /sandbox/to-host; mv /first /third; ln -s second /first; ln -s /third /second")

    def lifeboat(self, store):
        where = {"docker_host": self.proxy.url, "nemoclaw_dir": store / "no-nemoclaw"}
        return Lifeboat(name=self.box.name, store=store, **where)

    def forge(self, store, parts, scope=None, **claims):
        image_id = docker("inspect", "--format", "{{.Image}}", self.id)
        return forgery.write(store / self.box.name / forgery.ID, parts, scope, image_id=image_id, **claims)

    def options(self):
        return {"container_id": self.id, "backup_id": forgery.ID, "allow_other_identity": True, "health": AT_ONCE}

    def on_host(self):
        return {file.name: file.read_text() for file in self.host.iterdir()}

    def refuses(self, code, lifeboat, **options):
        self.proxy.requests.clear()
        result = lifeboat.fails(code, "sandbox_restore", force=True, **self.options(), **options)
        assert self.proxy.changes == []
        assert result["changed"] is False
        assert self.on_host() == {"precious": "the host's"}
        return result["msg"]


@pytest.fixture(scope="module")
def target(plain_image, tmp_path_factory):
    target = Target(plain_image, tmp_path_factory.mktemp("host"))
    yield target
    target.proxy.close()
    target.box.remove()
    forget(target.box.name)


def test_a_valid_backup_from_elsewhere_replaces_a_link_and_does_not_follow_it(target, store):
    target.forge(store, [tree("/sandbox", *directories("/sandbox/to-host"), entry("/sandbox/to-host/precious"))])
    target.lifeboat(store).ok("sandbox_restore", **target.options())
    found = target.box.sh("cd /sandbox; cat to-host/precious; rm -r to-host; ln -s /host to-host")
    assert found == "forged"
    assert target.on_host() == {"precious": "the host's"}


@pytest.mark.sweep(share=12)
@pytest.mark.parametrize("case", CASES)
def test_a_forged_backup_is_refused(target, store, case):
    code, parts, scope = CASES[case]
    target.forge(store, parts, scope)
    assert target.refuses(code, target.lifeboat(store))


@pytest.mark.sweep(share=2)
@pytest.mark.parametrize("name", ["SHA256SUMS", "manifest.json", "container.json", "tree-1.tar", "tree-1.index.jsonl"])
@pytest.mark.parametrize("kind", ["symlink", "fifo"])
def test_a_backups_files_must_be_regular(target, store, name, kind):
    file = target.forge(store, [SANDBOX]) / name
    moved = file.rename(store / "moved")
    file.symlink_to(moved) if kind == "symlink" else os.mkfifo(file)
    os.mkfifo(file.with_name("HOLD"))
    assert f"{name} is not a regular file" in target.refuses("backup-corrupt", target.lifeboat(store))


def grown(name, size):
    return lambda directory: os.truncate(directory / name, size)


def rewritten(name, make):
    def rewrite(directory):
        (directory / name).write_bytes(make())
        forgery.sign(directory)

    return rewrite


def chain(name, depth):
    return [tree("/sandbox", *directories(*("/sandbox" + f"/{name}" * level for level in range(1, depth))))]


PAST_LIMITS = {
    "2,000,000 entries": (lambda: [tree("/sandbox", entries=2_000_001)], None),
    "1,000 parts": (lambda: [tree(f"/sandbox/{number}", name=f"tree-{number}") for number in range(1001)], None),
    "1,000 levels": (lambda: chain("d", 1001), None),
    "3,800 bytes": (lambda: chain("d" * 200, 20), None),
    "67,108,864 bytes": (lambda: [SANDBOX], grown("manifest.json", 1 << 40)),
    "3,000,000 values": (lambda: [SANDBOX], rewritten("manifest.json", lambda: b"[" + b"[]," * 10_000_000 + b"0]")),
    "1,073,741,824 bytes": (lambda: [SANDBOX], grown("tree-1.index.jsonl", 1 << 40)),
    "a line is past": (lambda: [SANDBOX], rewritten("tree-1.index.jsonl", lambda: bytes(2 << 20))),
    "SHA256SUMS is past": (lambda: [SANDBOX], grown("SHA256SUMS", 1 << 40)),
}


@pytest.mark.parametrize("named", PAST_LIMITS)
def test_a_backup_past_a_limit_is_refused_in_little_memory_and_time(target, store, named):
    parts, spoil = PAST_LIMITS[named]
    directory = target.forge(store, parts())
    if spoil:
        spoil(directory)
    lifeboat = target.lifeboat(store)
    lifeboat.preload = ["support.preloads.state_caps", 400, 10]
    assert named in target.refuses("limit-exceeded", lifeboat)
