"""A private Podman, behind its Docker-compatible socket. LIFEBOAT_TEST_PODMAN names another binary."""

import contextlib
import json
import os
import signal
import subprocess
from pathlib import Path

import docker
from support.containers.images import build_image
from support.containers.plain import Box
from support.waiting import wait_until

_CONTAINERS_CONF = """
[containers]
# Its default limits are above what some machines let even root ask for.
default_ulimits = []
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
lock_type = "file"
runtime = "runc"
tmp_dir = "{directory}/tmp"
helper_binaries_dir = ["{prefix}/lib/podman", "{prefix}/libexec/podman", "/usr/lib/podman", "/usr/libexec/podman"]
[network]
network_config_dir = "{directory}/networks"
"""
_STORAGE_CONF = """
[storage]
driver = "overlay"
graphroot = "{directory}/root"
rootless_storage_path = "{directory}/root"
runroot = "{directory}/run"
"""


class Podman:
    image = "localhost/lifeboat-test:1"
    is_rootless = os.getuid() != 0

    def __init__(self, program, directory):
        self._program, self.directory, self.url = program, directory, f"unix://{directory}/sock"
        self._env = {**os.environ, "PODMAN_IGNORE_CGROUPSV1_WARNING": "1", "PATH": f"{os.environ['PATH']}:/usr/sbin"}
        for variable, text in (("CONTAINERS_CONF", _CONTAINERS_CONF), ("CONTAINERS_STORAGE_CONF", _STORAGE_CONF)):
            (directory / variable).write_text(text.format(directory=directory, prefix=Path(program).parents[1]))
            self._env[variable] = str(directory / variable)

    @contextlib.contextmanager
    def serving(self):
        # Root's bridges, firewall rules and mounts would otherwise be the machine's.
        # Shared, as under systemd: a container with mapped users is cleaned up from a mount namespace of its own.
        setup = "ip link set lo up && mount --make-rshared /"
        # At each `info` it asks the package manager for the versions of its helpers, which is slow.
        setup += ' && { mount --bind /bin/false /usr/bin/dpkg-query; exec "$@"; }'
        apart = ["unshare", "--net", "--mount", "--propagation=private", "sh", "-c", setup, "-"]
        command = [*([] if self.is_rootless else apart), self._program, "system", "service", "--time=0", self.url]
        with (log := self.directory / "log").open("w") as output:
            service = subprocess.Popen(
                command, env=self._env, stdin=subprocess.DEVNULL, stdout=output, stderr=output, process_group=0
            )
        try:
            wait_until(lambda: (self.directory / "sock").exists() or service.poll() is not None, "Podman's socket")
            assert service.poll() is None, log.read_text()
            with docker.APIClient(self.url, version="auto") as self.client:
                build_image(self.client, self.image)
                yield self
        finally:
            self("rm", "--all", "--force", "--time=0", check=False)
            # Rootless Podman serves from a child, which does not end with it.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(service.pid, signal.SIGTERM)
            service.wait()
            if self.is_rootless:
                # Its files belong to users of its own, and a process holds their namespace.
                subprocess.run([self._program, "system", "reset", "--force"], env=self._env, capture_output=True)

    def __call__(self, *arguments, check=True):
        command = [self._program, "--url", self.url, *map(str, arguments)]
        done = subprocess.run(command, env=self._env, capture_output=True, text=True, errors="surrogateescape")
        assert not (check and done.returncode), f"podman {arguments}: {done.stdout}{done.stderr}"
        return done.stdout.strip()

    def inspect(self, container):
        return json.loads(self("container", "inspect", container))[0]


class PodmanBox(Box):
    default_network = ()

    def __init__(self, name, podman):
        super().__init__(name, podman.image)
        self._podman = podman

    def all(self):
        return self._podman("ps", "--all", "--quiet", "--no-trunc").split()

    def remove(self):
        self._podman("rm", "--all", "--force", "--time=0")
