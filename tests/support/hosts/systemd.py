"""A real systemd user manager, private to one test, whether or not systemd booted the machine."""

import contextlib
import itertools
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path
from typing import NamedTuple

from support.waiting import wait_until

# Takes the cgroups to join, then "--", the mounts to hide, "--" and the manager's command.
_LAUNCH = """
while [ "$1" != -- ]; do echo $$ >"$1/cgroup.procs"; shift; done; shift
while [ "$1" != -- ]; do umount --no-mtab "$1"; shift; done; shift
# A user manager starts only where /run/systemd/system exists. Nothing outside this namespace sees it.
mkdir -p /run/systemd
mount --no-mtab -t tmpfs -o mode=755 tmpfs /run/systemd
mkdir /run/systemd/system
exec "$@"
"""


class Outcome(NamedTuple):
    status: int  # Negative for a signal, as in subprocess.
    stdout: str


class Manager:
    """A running user manager. `env` holds only the variables to add to a process's own."""

    def __init__(self, directory, runtime):
        self._directory, self._numbers = directory, itertools.count(1)
        self.units = directory / "config/systemd/user"
        self.units.mkdir(parents=True)
        self.log = directory / "manager.log"
        self.env = {
            "XDG_RUNTIME_DIR": str(runtime),
            "XDG_CONFIG_HOME": str(directory / "config"),
            # Set even if no bus runs, or a desktop's own address would lead to the developer's manager.
            "DBUS_SESSION_BUS_ADDRESS": f"unix:path={runtime}/bus",
        }

    def _call(self, program, *args):
        command, env = [program, "--user", *args], {**os.environ, **self.env}
        return subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=900)

    def systemctl(self, *args, check=True) -> str:
        """Run systemctl, and return its stripped output."""
        done = self._call("systemctl", *args)
        assert not check or done.returncode == 0, f"systemctl {args}: {done.stdout}{done.stderr}"
        return done.stdout.strip()

    def write(self, name, text):
        file = self.units / name
        file.parent.mkdir(exist_ok=True)  # For a drop-in, "NAME.service.d/x.conf".
        file.write_text(text)

    def install(self, name, text):
        self.write(name, text)
        self.systemctl("daemon-reload")

    def run_oneshot(self, argv, env=None) -> Outcome:
        """Return once systemd has killed what was left in the unit. Its stderr goes to ours."""
        unit = f"oneshot-{next(self._numbers)}.service"
        # Files, because a process that outlives the unit would hold a pipe open.
        stdout, stderr = self._directory / f"{unit}.out", self._directory / f"{unit}.err"
        # A caller's copy of os.environ must not lead the service to another manager.
        variables = {**self.env, **(env or {}), "XDG_RUNTIME_DIR": self.env["XDG_RUNTIME_DIR"]}
        done = self._call(
            "systemd-run",
            "--quiet",
            f"--unit={unit}",
            "--service-type=oneshot",
            f"--property=StandardOutput=file:{stdout}",
            f"--property=StandardError=file:{stderr}",
            *(f"--setenv={name}={value}" for name, value in variables.items()),
            "--",
            argv[0],
            *(str(word).replace("$", "$$") for word in argv[1:]),
        )
        assert stderr.exists(), f"{unit} did not run: {done.stderr}"
        sys.stderr.write(stderr.read_text(errors="replace"))
        status = 0
        if done.returncode:
            # Only a failed unit stays loaded to be asked.
            shown = self.systemctl("show", "--property=ExecMainCode,ExecMainStatus", unit)
            main = dict(line.split("=") for line in shown.splitlines())
            status = int(main["ExecMainStatus"]) * (1 if int(main["ExecMainCode"]) == os.CLD_EXITED else -1)
            self.systemctl("reset-failed", unit)
        return Outcome(status, stdout.read_text())


@contextlib.contextmanager
def user_manager(directory, env=None, files=None):
    """Yield a Manager, which boots with the unit `files`, and whose units get `env`.

    Afterwards every process under it is gone, including those in scopes.
    """
    systemd = shutil.which("systemd", path="/usr/lib/systemd:/lib/systemd")
    assert systemd, "these tests need systemd (package systemd)"
    name = f"lifeboat-test-{uuid.uuid4().hex[:12]}"
    confine = _own_cgroup if os.geteuid() == 0 else _delegated_scope
    # Not in `directory`, because a socket's path holds only 107 bytes.
    with tempfile.TemporaryDirectory(prefix="lifeboat-run-") as runtime, confine(name) as launcher:
        manager = Manager(Path(directory).resolve() / name, runtime)
        for file, text in (files or {}).items():
            manager.write(file, text)
        variables = {**_environment(manager, Path(systemd).parent), **(env or {})}
        settings = [f"{key}={value}" for key, value in variables.items()]
        command = [*launcher, "env", "-i", *settings, systemd, "--user", "--log-target=console"]
        with manager.log.open("w") as log:
            server = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)

        def is_ready():
            assert server.poll() is None, f"the systemd user manager did not start: {manager.log.read_text()}"
            return manager.systemctl("is-active", "default.target", check=False) == "active"

        try:
            wait_until(is_ready, "the systemd user manager to start")
            yield manager
        finally:
            server.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                server.wait(5)
            server.kill()
            server.wait()


def _environment(manager, vendor):
    runtime = Path(manager.env["XDG_RUNTIME_DIR"])
    ours = [runtime / "systemd/transient", manager.units, runtime / "systemd/user"]
    return {
        **{name: os.environ[name] for name in ("HOME", "LANG", "PATH") if name in os.environ},
        **manager.env,
        # Without /etc and the generators, so that the machine's agents and autostart programs stay off.
        "SYSTEMD_UNIT_PATH": ":".join(map(str, [*ours, vendor / "user"])),
        "SYSTEMD_GENERATOR_PATH": runtime / "none",
        "SYSTEMD_ENVIRONMENT_GENERATOR_PATH": runtime / "none",
    }


@contextlib.contextmanager
def _delegated_scope(name):
    """Get a cgroup from the user's own manager, which is the only way without root."""
    probe = subprocess.run(["systemctl", "--user", "show", "--property=Version"], capture_output=True, text=True)
    assert probe.returncode == 0, f"these tests need root, or a running `systemd --user`: {probe.stderr}"
    try:
        yield ["systemd-run", "--user", "--scope", "--quiet", "--collect", f"--unit={name}", "-pDelegate=yes", "--"]
    finally:
        # The scope is usually gone by now, so both may fail.
        for verb in (["kill", "--signal=KILL"], ["stop"]):
            subprocess.run(["systemctl", "--user", *verb, f"{name}.scope"], capture_output=True)


@contextlib.contextmanager
def _own_cgroup(name):
    """Yield the start of a command that runs in a new cgroup below ours, and in a mount namespace."""
    current = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    cgroups, controllers = [], []
    with contextlib.ExitStack() as stack:
        for line in Path("/proc/self/mounts").read_text().splitlines():
            _, point, kind, options = line.split()[:4]
            if kind not in ("cgroup", "cgroup2") or not point.startswith("/sys/fs/cgroup"):
                continue
            if kind == "cgroup" and "name=systemd" not in options.split(","):
                # Hidden from the manager, which would otherwise move its services out of our v1 resource limits.
                controllers.append(point)
                continue
            cgroup = Path(point + current["name=systemd" if kind == "cgroup" else ""], name)
            try:
                cgroup.mkdir()
            except OSError as error:
                raise AssertionError(f"a systemd user manager needs a cgroup of its own: {error}") from None
            stack.callback(remove_cgroup, cgroup)
            cgroups.append(cgroup)
        assert cgroups, "a systemd user manager needs cgroup2 or name=systemd mounted under /sys/fs/cgroup"
        namespace = ["unshare", "--mount", "--propagation", "private"]
        yield [*namespace, "sh", "-ec", _LAUNCH, "sh", *cgroups, "--", *controllers, "--"]


def remove_cgroup(top):
    def is_gone():
        for cgroup, _, _ in os.walk(top, topdown=False):
            with contextlib.suppress(OSError):
                for pid in map(int, Path(cgroup, "cgroup.procs").read_text().split()):
                    if pid:  # 0 stands for a process in another PID namespace, and to kill() for our own group.
                        os.kill(pid, signal.SIGKILL)
                os.rmdir(cgroup)
        return not top.exists()

    wait_until(is_gone, f"{top} to empty")
