"""Hosts for playbooks to reach over SSH, on a network that leads nowhere else.

Each has its own sshd, address, host name, model and journals. They share the tests' engine, so each is told the
names of its sandboxes.
"""

import contextlib
import json
import os
import pwd
import shlex
import subprocess
import tempfile
from pathlib import Path

from support.collection import PYTHON, Lifeboat
from support.containers.plain import Box, docker
from support.hosts.namespaces import Namespaces
from support.hosts.sshd import SSH_ARGS, prepare_sshd
from support.scenes import AT_ONCE, MEMORY, MEMORY_FILE, WEDGED, remember
from support.standin.gateway import StandInGateway
from support.waiting import wait_until

LAPTOP, STATION, SPARK = "ThinkPad P1 Gen 7", "NVIDIA DGX Station GB300", "NVIDIA DGX Spark"

_BOOT = """
hostname "$1"
ip link set lo up; ip address add "$2/24" dev eth0; ip link set eth0 up
mount -t tmpfs none /sys/class; mkdir -p /sys/class/dmi/id; echo "$3" > /sys/class/dmi/id/product_name
mkdir -p "$4/state" "$5/.local/state"; mount --bind "$4/state" "$5/.local/state"
touch "$4/docker.sock"; mount --bind "$6" "$4/docker.sock"
mount -t tmpfs -o mode=755 none /run; mkdir /run/sshd
touch /run/docker.sock; mount --bind "$4/docker.sock" /run/docker.sock
"""
# Without these, ssh would wait for hours on a host that has fallen asleep.
KEEPALIVE = "-o ServerAliveInterval=2 -o ServerAliveCountMax=4"


class Host:
    def __init__(self, fleet, name, address, model):
        self.name, self._fleet, self._cleanup = name, fleet, fleet.cleanup
        self.directory = fleet.directory / name
        self.directory.mkdir()
        self.inside = Namespaces()
        self._cleanup.callback(self.inside.close)
        self._cable = f"to{address.rpartition('.')[2]}"
        plug_in = 'ip link add "$1" type veth peer name eth0 netns "$2"; ip link set "$1" master switch up'
        fleet.controller.sh(plug_in, self._cable, self.inside.pid)
        engine = os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock").removeprefix("unix://")
        self.inside.sh(_BOOT, name, address, model, self.directory, pwd.getpwuid(0).pw_dir, engine)
        env = {"HOME": self.directory, "XDG_CONFIG_HOME": self.directory / "config"}
        sshd, self.variables = prepare_sshd(self.directory, (address, 22), env)
        self.variables["ansible_ssh_args"] = f"{SSH_ARGS} {KEEPALIVE} -o ControlMaster=auto -o ControlPersist=300"
        self.variables["ansible_control_path"] = f"{self.directory}/ssh"
        self.variables["lifeboat_sandboxes"] = self.sandboxes = []
        server = subprocess.Popen([*self.inside.enter, *sshd], stdin=subprocess.DEVNULL)
        self._cleanup.callback(server.wait)
        self._cleanup.callback(server.kill)
        log = self.directory / "sshd.log"
        wait_until(lambda: log.exists() and "listening" in log.read_text(), f"the sshd of {name}")

    def sleep(self):
        """Go silent without closing any connection, as a laptop does."""
        self._fleet.controller.sh('ip link set "$1" down; ip neighbour flush all', self._cable)

    def wake(self):
        self._fleet.controller.sh('ip link set "$1" up; ip neighbour flush all', self._cable)

    def container(self, name, state="healthy", **options):
        """Run a plain container with a memory: healthy, crashed, wedged (a recreate fixes it), or hopeless."""
        box = Box(name, self._fleet.image)
        self._cleanup.callback(box.remove)
        # A network would be most of what a start costs.
        box.run("--network=none")
        remember(name)
        if state == "crashed":
            docker("kill", name)
        elif state == "wedged":
            box.sh("touch /etc/wedged")
            options = {"health": WEDGED, "timeout": 1, **options}
        elif state == "hopeless":
            options = {"health": {"command": ["false"], **AT_ONCE}, "timeout": 1, **options}
        self.sandboxes.append({"name": name, "paths": ["/sandbox"], "health": AT_ONCE, **options})
        return box

    def openshell_sandbox(self, client, name, image, **options):
        """Create a sandbox on a stand-in gateway of the host's own. Use it within `inside.network()`."""
        with self.inside.network():
            gateway = StandInGateway(client, self.directory / name)
            self._cleanup.callback(self._close, gateway)
            gateway.start()
            sandbox = gateway.create_sandbox(name, image, **options)
        (self.directory / "config").symlink_to(gateway.env["XDG_CONFIG_HOME"])
        where = {"gateway": gateway.name, "openshell": gateway.cli, "nemoclaw_dir": gateway.nemoclaw_dir}
        self.sandboxes.append({"name": name, "health": AT_ONCE, **where})
        return sandbox

    def _close(self, gateway):
        with self.inside.network():
            gateway.close()


class Fleet:
    def __init__(self, directory, image, cleanup):
        self.directory, self.image, self.cleanup = directory, image, cleanup
        self.hosts = {}
        self.controller = Namespaces()
        cleanup.callback(self.controller.close)
        self.controller.sh(
            "ip link set lo up; ip link add switch type bridge; ip address add 192.0.2.1/24 dev switch;"
            "ip link set switch up"
        )
        (directory / "ssh").write_text(f'#!/bin/sh\nexec {shlex.join(self.controller.enter[:3])} ssh "$@"\n')
        (directory / "ssh").chmod(0o755)

    def add(self, name, model=LAPTOP):
        self.hosts[name] = Host(self, name, f"192.0.2.{len(self.hosts) + 11}", model)
        return self.hosts[name]

    def inventory(self, **variables):
        shared = {
            "ansible_python_interpreter": PYTHON,
            "ansible_ssh_executable": self.directory / "ssh",
            "ansible_ssh_transfer_method": "piped",
            "ansible_pipelining": True,
            "lifeboat_report_dir": self.directory / "reports",
        }
        hosts = {name: host.variables for name, host in self.hosts.items()}
        return {"all": {"hosts": hosts, "vars": {**shared, **variables}}}

    def play(self, playbook, *arguments, **variables):
        """Return the finished process, and its report."""
        (inventory := self.directory / "inventory.json").write_text(json.dumps(self.inventory(), default=str))
        (report := self.directory / "reports/report.json").unlink(missing_ok=True)
        variables.update(inventory=str(inventory), lifeboat_report_dir=report.parent)
        run = Lifeboat().playbook(playbook, *arguments, **variables)
        assert report.exists(), run.stdout
        return run, json.loads(report.read_text())


@contextlib.contextmanager
def open_fleet(image):
    # A short path, since it holds sockets.
    with (
        tempfile.TemporaryDirectory(prefix="lifeboat-fleet-", dir="/var/tmp") as directory,
        contextlib.ExitStack() as stack,
    ):
        yield Fleet(Path(directory), image, stack)


def remembers(box):
    return box.sh(f"cat {MEMORY_FILE}") == MEMORY


def outcomes(report):
    return {host["name"]: host["outcome"] for host in report["hosts"]}


def by_name(report):
    return {host["name"]: host for host in report["hosts"]}


def codes(host):
    errors = [*host["problems"], *(sandbox["error"] for sandbox in host["sandboxes"])]
    return [error["code"] for error in errors if error]
