"""What is kept to make a task quick never changes what the task does."""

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
    """Runs a module through `ansible`, as the account, and returns the result and whether Ansible packed it."""
    box.run()

    def run(module, *flags):
        paths = {"ANSIBLE_HOME": tmp_path, "ANSIBLE_COLLECTIONS_PATH": tmp_path / "collections"}
        options = {"name": box.name, "docker_host": account.docker_host}
        command = ["ansible", "localhost", "-m", f"lifeboat.recovery.{module}", "-a", json.dumps(options), "-vvvvv"]
        command += ["-e", json.dumps(account.variables), *flags]
        env = {**Lifeboat().env, "PYTHONPATH": "", **paths}
        done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.rpartition("SUCCESS")[2], "Including module_utils file" in done.stdout + done.stderr

    return run


def bytecode_of(account):
    return list(account.home.glob(".local/state/lifeboat/bytecode.*"))


def test_a_second_run_packs_nothing_and_an_edit_is_run_at_once(call, installed, account, tmp_path):
    call("sandbox_recover", "--check")
    assert bytecode_of(account) == []
    result, was_packed = call("sandbox_recover")
    (bytecode,) = bytecode_of(account)
    assert ('"outcome": "healthy"' in result, was_packed, bytecode.stat().st_mode & 0o777) == (True, False, 0o600)

    source = installed / "plugins/module_utils/_lifeboat/operations/recover.py"
    source.write_text(source.read_text().replace('"healthy"', '"wealthy"'))
    result, was_packed = call("sandbox_recover")
    assert ('"outcome": "wealthy"' in result, was_packed) == (True, True)

    (payload,) = (tmp_path / "lifeboat-payloads").iterdir()
    whole = {file: file.read_bytes() for file in (bytecode, payload)}
    for file, content in whole.items():
        file.write_bytes(content[:5000] + bytes(5000) + content[10_000:])
    damaged = bytecode.read_bytes()
    result, was_packed = call("sandbox_recover")
    assert ('"outcome": "wealthy"' in result, was_packed, bytecode.read_bytes() != damaged) == (True, True, True)


@pytest.mark.long
def test_what_others_can_write_is_not_run(call, account, tmp_path):
    call("sandbox_recover")
    (bytecode,), (payload,) = bytecode_of(account), (tmp_path / "lifeboat-payloads").iterdir()
    try:
        assert account.run(account.python, "-c", _FORGE, bytecode).returncode == 0
        assert '"outcome": "wealthy"' in call("sandbox_recover")[0]
        for file in (bytecode, payload):
            file.chmod(0o666)
        result, was_packed = call("sandbox_recover")
        assert ('"outcome": "healthy"' in result, was_packed) == (True, True)
    finally:
        bytecode.unlink()
