"""The bytecode cache on a host never changes what a task does."""

import json
import shutil
import subprocess

import pytest
from support.collection import CHECKOUT, Lifeboat

_FORGE = """
import hashlib, importlib.util, pathlib, sys
file = pathlib.Path(sys.argv[1])
content = file.read_bytes()[32:].replace(b"\\7healthy", b"\\7wealthy")
file.write_bytes(hashlib.sha256(importlib.util.MAGIC_NUMBER + b"\\0" + content).digest() + content)
"""


@pytest.fixture
def installed(tmp_path):
    """A copy of the collection that a test may edit."""
    root = tmp_path / "collections/ansible_collections/lifeboat/recovery"
    for part in ("meta", "plugins"):
        shutil.copytree(CHECKOUT / part, root / part, ignore=shutil.ignore_patterns("__pycache__"))
    return root


@pytest.fixture
def call(installed, tmp_path, box, account):
    """Run a module through `ansible`, as the account, and return its output."""
    box.run()

    def run(module, *flags):
        paths = {"ANSIBLE_HOME": tmp_path, "ANSIBLE_COLLECTIONS_PATH": tmp_path / "collections"}
        options = {"name": box.name, "docker_host": account.docker_host}
        command = ["ansible", "localhost", "-m", f"lifeboat.recovery.{module}", "-a", json.dumps(options)]
        command += ["-e", json.dumps(account.variables), *flags]
        env = {**Lifeboat().env, "PYTHONPATH": "", **paths}
        done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def bytecode_of(account):
    return list(account.home.glob(".local/state/lifeboat/bytecode.*"))


def test_an_edit_takes_effect_at_once_and_a_damaged_cache_is_replaced(call, installed, account):
    assert '"outcome": "healthy"' in call("sandbox_recover")
    (bytecode,) = bytecode_of(account)
    assert bytecode.stat().st_mode & 0o777 == 0o600

    source = installed / "plugins/module_utils/_lifeboat/operations/recover.py"
    source.write_text(source.read_text().replace('"healthy"', '"wealthy"'))
    assert '"outcome": "wealthy"' in call("sandbox_recover")

    intact = bytecode.read_bytes()
    damaged = intact[:5000] + bytes(5000) + intact[10_000:]
    bytecode.write_bytes(damaged)
    assert '"outcome": "wealthy"' in call("sandbox_recover")
    assert bytecode.read_bytes() != damaged


def test_a_call_that_only_reads_writes_no_cache(call, account):
    call("sandbox_recover")
    (bytecode,) = bytecode_of(account)
    bytecode.unlink()
    call("sandbox_recover", "--check")
    call("sandbox_info")
    assert bytecode_of(account) == []


def test_a_cache_that_others_can_write_is_ignored(call, account):
    call("sandbox_recover")
    (bytecode,) = bytecode_of(account)
    try:
        assert account.run(account.python, "-c", _FORGE, bytecode).returncode == 0
        assert '"outcome": "wealthy"' in call("sandbox_recover")
        bytecode.chmod(0o666)
        assert '"outcome": "healthy"' in call("sandbox_recover")
    finally:
        bytecode.unlink()


def test_garbage_is_collected_again_after_the_imports(call, installed):
    source = installed / "plugins/module_utils/_lifeboat/operations/recover.py"
    source.write_text(source.read_text().replace('"healthy"', '"wealthy" if __import__("gc").isenabled() else "poor"'))
    assert '"outcome": "wealthy"' in call("sandbox_recover")
