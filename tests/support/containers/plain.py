"""Plain containers, made and examined without the code under test.

The frequent calls go straight to the engine's API, since each start of the `docker` command costs more than its work.
"""

import functools
import hashlib
import io
import os
import subprocess
import tarfile

from docker import APIClient
from docker.utils import kwargs_from_env
from support.waiting import wait_until

# Unlike a bare `sleep` as PID 1, this ends at once on SIGTERM.
IDLE = ("sh", "-c", "trap 'exit 0' TERM; while :; do sleep 3600 & wait; done")
# Compiling the default filter is a quarter of the cost of a start, and a part of each exec.
NO_SECCOMP = "seccomp=unconfined"
_NETWORK_FLAGS = ("--net", "--publish", "-p", "--expose", "--link", "--dns", "--mac-address", "--add-host", "--pod")


def docker(*arguments, check=True):
    done = subprocess.run(["docker", *map(str, arguments)], capture_output=True, text=True, errors="surrogateescape")
    assert not (check and done.returncode), f"docker {arguments}: {done.stdout}{done.stderr}"
    return done.stdout.strip()


@functools.cache
def _client_of(_docker_host):
    return APIClient(version="auto", timeout=600, **kwargs_from_env())


def _api():
    """Return a client of the engine that DOCKER_HOST names now. Some tests change it."""
    return _client_of(os.environ.get("DOCKER_HOST"))


def inspect(container):
    return _api().inspect_container(container)


def shell(container, script, user="0"):
    """Run a script that must succeed, and return its stripped output."""
    api = _api()
    command = api.exec_create(container, ["sh", "-ec", script], user=user)
    stdout, stderr = api.exec_start(command, demux=True)
    wait_until(lambda: not api.exec_inspect(command)["Running"], "the script to end")
    assert api.exec_inspect(command)["ExitCode"] == 0, f"{script}: {stdout} {stderr}"
    return io.TextIOWrapper(io.BytesIO(stdout or b""), errors="surrogateescape").read().strip()


def tree(container, path):
    """Map each name to (type, mode, owner, group, content hash or link target), whether or not the container runs."""
    archive = subprocess.run(["docker", "cp", f"{container}:{path}", "-"], capture_output=True, check=True).stdout
    return entries_of(io.BytesIO(archive))


def entries_of(archive):
    found = {}
    with tarfile.open(fileobj=archive) as tar:
        for entry in tar:
            content = hashlib.sha256(tar.extractfile(entry).read()).hexdigest() if entry.isreg() else entry.linkname
            found[entry.name] = entry.type, entry.mode & 0o7777, entry.uid, entry.gid, content
    return found


class Box:
    """One test's container. All else that the test makes has a name that begins with this one's."""

    default_network = ("--network=none",)

    def __init__(self, name, image):
        self.name, self.image = name, image

    def run(self, *flags, image=None, command=IDLE):
        """Start the container, and return its ID. It gets a network only if a flag is about one: that is costly."""
        if not any(str(flag).startswith(_NETWORK_FLAGS) for flag in flags):
            flags = (*self.default_network, *flags)
        if not any(str(flag).startswith("--security-opt") for flag in flags):
            flags = (f"--security-opt={NO_SECCOMP}", *flags)
        return docker("run", "--detach", "--name", self.name, *flags, image or self.image, *command)

    @property
    def id(self):
        return inspect(self.name)["Id"]

    def sh(self, script):
        return shell(self.name, script)

    def wait_for(self, path):
        wait_until(lambda: self.sh(f"test ! -e {path} || echo there"), path)

    def all(self):
        return [row["Id"] for row in _api().containers(all=True, filters={"name": f"^/?{self.name}"})]

    def outline(self):
        """Return the facts that a rollback must restore."""
        found = inspect(self.name)
        return self.all(), found["Id"], found["State"]["Status"], found["HostConfig"]["RestartPolicy"]

    def remove(self):
        containers = self.all()
        mounts = [mount for container in containers for mount in inspect(container)["Mounts"]]
        if containers:
            docker("rm", "--force", *containers)
        named = [volume["Name"] for volume in _api().volumes({"name": self.name})["Volumes"] or ()]
        if volumes := {*named, *(mount["Name"] for mount in mounts if mount["Type"] == "volume")}:
            docker("volume", "rm", *volumes)
        for network in _api().networks(names=[self.name]):
            _api().remove_network(network["Id"])
