"""Plain containers, made and examined with the `docker` command and not with the code under test."""

import hashlib
import io
import json
import subprocess
import tarfile

from support.waiting import wait_until

# Unlike a bare `sleep` as PID 1, this ends at once on SIGTERM.
IDLE = ("sh", "-c", "trap 'exit 0' TERM; while :; do sleep 3600 & wait; done")


def docker(*arguments, check=True):
    done = subprocess.run(["docker", *map(str, arguments)], capture_output=True, text=True, errors="surrogateescape")
    assert not (check and done.returncode), f"docker {arguments}: {done.stdout}{done.stderr}"
    return done.stdout.strip()


def inspect(container):
    return json.loads(docker("container", "inspect", container))[0]


def shell(container, script, user="0"):
    return docker("exec", "--user", user, container, "sh", "-ec", script)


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

    def __init__(self, name, image):
        self.name, self.image = name, image

    def run(self, *flags, image=None, command=IDLE):
        return docker("run", "--detach", "--name", self.name, *flags, image or self.image, *command)

    @property
    def id(self):
        return inspect(self.name)["Id"]

    def sh(self, script):
        return shell(self.name, script)

    def wait_for(self, path):
        wait_until(lambda: self.sh(f"test ! -e {path} || echo there"), path)

    def all(self):
        return docker("ps", "--all", "--quiet", "--no-trunc", "--filter", f"name=^/?{self.name}").split()

    def outline(self):
        """Return the facts that a rollback must restore."""
        found = inspect(self.name)
        return self.all(), found["Id"], found["State"]["Status"], found["HostConfig"]["RestartPolicy"]

    def remove(self):
        containers = self.all()
        mounts = [mount for container in containers for mount in inspect(container)["Mounts"]]
        if containers:
            docker("rm", "--force", *containers)
        named = docker("volume", "ls", "--quiet", "--filter", f"name={self.name}").split()
        if volumes := {*named, *(mount["Name"] for mount in mounts if mount["Type"] == "volume")}:
            docker("volume", "rm", *volumes)
        for network in docker("network", "ls", "--quiet", "--filter", f"name={self.name}").split():
            docker("network", "rm", network)
