"""A throwaway Unix user who can reach the tests' Docker engine, for playbooks that use `become`."""

import contextlib
import grp
import importlib.util
import os
import pwd
import random
import shutil
import signal
import socket
import socketserver
import stat
import subprocess
import sys
import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path

from support.privileges import require_root
from support.waiting import wait_until

_SDK = ("docker", "requests", "urllib3", "idna", "certifi", "charset_normalizer")


@dataclass(frozen=True)
class Account:
    name: str
    uid: int
    gid: int
    home: Path
    python: str
    docker_host: str

    @property
    def variables(self):
        """Return Ansible variables that run every task as this user. Root needs no password for su, and no sudo."""
        return {
            "ansible_become": True,
            "ansible_become_method": "su",
            "ansible_become_user": self.name,
            "ansible_python_interpreter": self.python,
            # The tests' ANSIBLE_REMOTE_TMP is in a directory that only root can enter.
            "ansible_remote_tmp": "~/.ansible/tmp",
        }

    def run(self, *argv) -> subprocess.CompletedProcess:
        env = {"PATH": os.defpath, "HOME": str(self.home), "DOCKER_HOST": self.docker_host}
        identity = {"user": self.uid, "group": self.gid, "extra_groups": []}
        return subprocess.run(
            argv, env=env, cwd=self.home, stdin=subprocess.DEVNULL, capture_output=True, text=True, **identity
        )


@contextlib.contextmanager
def temporary_user(*, in_engines_group=False):
    """Yield an Account. Afterwards the user, its processes and its home are gone.

    It reaches the engine through a relay or, with `in_engines_group` and only under `become`, directly.
    """
    require_root("creating a second Unix user")
    # Not in TMPDIR or pytest's directories, which another user may be unable to enter.
    with tempfile.TemporaryDirectory(prefix="lifeboat-user-", dir="/var/tmp") as made:
        directory = Path(made)
        directory.chmod(0o755)
        reach = _join_engines_group if in_engines_group else _relay
        with new_user(directory / "home") as user, reach(directory / "engine", user) as docker_host:
            python = str(directory / "venv/bin/python")
            account = Account(user.pw_name, user.pw_uid, user.pw_gid, directory / "home", python, docker_host)
            _make_python(directory / "venv", account)
            yield account


def _administer(program, *args):
    found = shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin")
    assert found, f"these tests need {program} (package passwd)"
    done = subprocess.run([found, *map(str, args)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@contextlib.contextmanager
def new_user(home):
    # The next free id would be one that containers use too, and their processes would be taken for this user's.
    taken = {user.pw_uid for user in pwd.getpwall()} | {group.gr_gid for group in grp.getgrall()}
    candidates = random.SystemRandom().sample(range(40000, 60000), 100)
    uid = next(uid for uid in candidates if uid not in taken and not _processes(uid))
    name = f"lifeboat-{uid}"
    options = ["--user-group", "--no-create-home", "--no-log-init", "--shell", "/bin/sh"]
    _administer("useradd", *options, "--uid", uid, "--home-dir", home, name)
    try:
        user = pwd.getpwnam(name)
        # Ansible warns if it has to create its temporary directory.
        for directory in (home, home / ".ansible", home / ".ansible/tmp"):
            _make_private(directory, user)
        yield user
    finally:
        wait_until(lambda: not _kill_processes(uid), f"the processes of {name} to end")
        _administer("userdel", name)


def _make_private(directory, user):
    directory.mkdir(mode=0o700)
    os.chown(directory, user.pw_uid, user.pw_gid)


def _processes(uid):
    found = []
    for file in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            status = (file / "status").read_bytes()
            if b"\nUid:\t%d\t" % uid in status and b"\nState:\tZ" not in status:
                found.append(int(file.name))
    return found


def _kill_processes(uid):
    found = _processes(uid)
    for pid in found:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    return found


def engines_socket():
    endpoint = os.environ.get("DOCKER_HOST") or "unix:///var/run/docker.sock"
    assert endpoint.startswith("unix://"), f"DOCKER_HOST must name a Unix socket, not {endpoint}"
    return Path(endpoint.removeprefix("unix://"))


@contextlib.contextmanager
def _join_engines_group(link, user):
    found = engines_socket()
    _administer("usermod", "--append", "--groups", found.stat().st_gid, user.pw_name)
    if not found.parent.stat().st_mode & stat.S_IXOTH:
        link.hardlink_to(found)
        found = link
    yield f"unix://{found}"


@contextlib.contextmanager
def _relay(directory, user):
    """Serve a socket for this user alone, so that the engine's socket and directory keep their permissions."""
    endpoint = str(engines_socket())

    def handle(client, _address, _server):
        with socket.socket(socket.AF_UNIX) as engine:
            engine.connect(endpoint)
            upload = threading.Thread(target=_pump, args=(client, engine), daemon=True)
            upload.start()
            _pump(engine, client)
            upload.join()

    _make_private(directory, user)
    path = directory / "docker.sock"
    with socketserver.ThreadingUnixStreamServer(str(path), handle) as server:
        server.daemon_threads, server.block_on_close = True, False
        os.chown(path, user.pw_uid, user.pw_gid)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"unix://{path}"
        finally:
            server.shutdown()


def _pump(source, sink):
    with contextlib.suppress(OSError):
        while block := source.recv(1 << 20):
            sink.sendall(block)
    # Only this direction: an exec's output goes on after its input has ended.
    for end, how in ((sink, socket.SHUT_WR), (source, socket.SHUT_RD)):
        with contextlib.suppress(OSError):
            end.shutdown(how)


def copy_sdk(packages):
    # Compiled parts are optional in these packages, and may be for another version of Python.
    compiled = shutil.ignore_patterns("__pycache__", "*.so")
    for name in _SDK:
        shutil.copytree(Path(importlib.util.find_spec(name).origin).parent, packages / name, ignore=compiled)


def _make_python(venv, account):
    """Give the user a venv with a copy of the SDK, since our interpreter and packages may be in root's home."""
    venv.mkdir()
    os.chown(venv, account.uid, account.gid)
    for base in filter(None, [os.path.realpath(sys.executable), shutil.which("python3", path=os.defpath)]):
        with contextlib.suppress(PermissionError):
            if account.run(base, "-m", "venv", "--clear", "--without-pip", venv).returncode == 0:
                break
    else:
        raise AssertionError("these tests need a Python that every user can run (package python3)")
    (packages,) = venv.glob("lib/python*/site-packages")
    copy_sdk(packages)
    for path in packages.rglob("*"):
        os.chown(path, account.uid, account.gid)
    done = account.run(account.python, "-c", "import docker")
    assert done.returncode == 0, done.stderr
