"""A workstation for the role `watch`: a home and a systemd user manager of its own, and a repository to pull from."""

import contextlib
import json
import os
import re
import shlex
import subprocess
from pathlib import Path

from support.collection import CHECKOUT, copy_collection, gc_variable
from support.hosts.systemd import user_manager
from support.scenes import succeeded
from support.unpacked import unpack
from support.waiting import wait_until

HEAL, BOOT, SHUTDOWN = "lifeboat-heal.service", "lifeboat-boot.service", "lifeboat-shutdown.service"


class Repository:
    """A git repository whose first commit is the collection as it is in the working tree."""

    def __init__(self, directory, *, packed=True):
        self.directory, self.url = Path(directory), Path(directory).as_uri()
        copy_collection(self.directory)
        if not packed:
            unpack(self.directory)
        self.git("init", "--initial-branch=stable")
        self.first = self.commit()

    def git(self, *arguments):
        env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        author = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
        return subprocess.check_output(["git", "-C", self.directory, *author, *arguments], env=env, text=True).strip()

    def commit(self, path=None, edit=None):
        if path:
            before = (self.directory / path).read_text()
            assert edit(before) != before
            (self.directory / path).write_text(edit(before))
        self.git("add", "--all")
        self.git("commit", "--quiet", "--message=A change")
        return self.git("rev-parse", "HEAD")


def one_liner(url, ref):
    """Return the `ansible-pull` command of the docs, with its URL and ref filled in."""
    (line,) = re.findall(r"(?m)^ansible-pull .*$", (CHECKOUT / "docs/watch.md").read_text())
    return line.replace(" URL ", f" {shlex.quote(url)} ").replace(" REF ", f" {shlex.quote(ref)} ")


class Workstation:
    def __init__(self, manager, home, lifeboat):
        self.manager, self.home, self.lifeboat = manager, home, lifeboat
        self.directory = home / ".local/share/lifeboat/watch"
        self.reports = home / ".local/state/lifeboat/reports"
        self.log_file = manager.log.with_name("units.log")
        # There is no journald to take the units' output.
        manager.install("lifeboat-.service.d/log.conf", f"[Service]\nStandardOutput=append:{self.log_file}\n")
        where = ("DOCKER_HOST", "XDG_CONFIG_HOME", "XDG_STATE_HOME")
        self.variables = {
            "lifeboat_watch_environment": {name: lifeboat.env[name] for name in where if name in lifeboat.env},
            "lifeboat_watch_interval": 86400,
        }
        lifeboat.env["XDG_RUNTIME_DIR"] = manager.env["XDG_RUNTIME_DIR"]
        self.name = lifeboat.options.pop("name", None)
        if self.name:
            self.variables["lifeboat_names"] = [self.name]

    def play(self, *arguments, **variables):
        return self.lifeboat.playbook("watch", *arguments, **{**self.variables, **variables})

    def install(self, **variables):
        self.variables.update(variables)
        return succeeded(self.play())

    @property
    def units(self):
        return sorted(file for file in self.manager.units.glob("lifeboat-*") if file.is_file())

    @property
    def log(self):
        return self.log_file.read_text() if self.log_file.exists() else ""

    def shown(self, unit, fact):
        return self.manager.systemctl("show", "--value", f"--property={fact}", unit)

    def finish(self, unit):
        """Wait for a run that has been started, and return its exit status."""
        wait_until(lambda: not self.shown(unit, "Job"), f"{unit} to end", seconds=600)
        return int(self.shown(unit, "ExecMainStatus"))

    def heal(self, status=0):
        """Run what the timer runs, and return the host's part of the report."""
        before = len(self.log)
        (self.reports / "report.json").unlink(missing_ok=True)
        self.manager.systemctl("start", HEAL, check=False)
        self.said = self.log[before:]
        assert self.finish(HEAL) == status, self.said
        return self.reported()

    def reported(self):
        (host,) = json.loads((self.reports / "report.json").read_text())["hosts"]
        return host


@contextlib.contextmanager
def workstation(directory, lifeboat, home="home"):
    (directory / home).mkdir()
    env = {"HOME": str(directory / home), **gc_variable()}
    with user_manager(directory / "systemd", env) as manager:
        yield Workstation(manager, directory / home, lifeboat)


def verify(manager, *files, scope="--user"):
    """Fail if systemd-analyze says anything about these files, since it only warns of an unknown key."""
    command = ["systemd-analyze", scope, "verify", "--man=no", *map(str, files)]
    done = subprocess.run(command, env={**os.environ, **manager.env}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert [line for line in done.stderr.splitlines() if "lifeboat-" in line] == [], done.stderr
