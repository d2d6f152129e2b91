"""A Docker engine for one test process, isolated from the network, which can be restarted."""

import os
import shutil
import subprocess
import tempfile

import docker
from support.privileges import require_root
from support.waiting import wait_until

# It has a `runc` that is crun, which refuses a mix of cgroup v1 and v2.
_WITH_CRUN = os.path.dirname(__file__)


class PrivateEngine:
    def __init__(self, *flags, setup="true"):
        """Start the engine. `setup` is a shell command for its mount namespace, with its directory as $0."""
        self._flags, self._setup = flags, setup
        require_root("an engine of the test's own")
        self._dockerd = shutil.which("dockerd", path=f"{os.environ['PATH']}:/usr/sbin")
        assert self._dockerd, "these tests need dockerd"
        self._directory = tempfile.mkdtemp(prefix="lifeboat-engine.", dir="/var/tmp")
        # A remapped root must be able to reach the data directory.
        os.chmod(self._directory, 0o711)
        self.url = f"unix://{self._directory}/docker.sock"
        self.start()
        self.client = docker.APIClient(self.url, version="auto")

    def start(self):
        directory = self._directory
        with open(f"{directory}/daemon.json", "w") as settings:
            settings.write('{"iptables": false, "bridge": "none"}')
        flags = [f"--config-file={directory}/daemon.json", f"--host={self.url}", f"--pidfile={directory}/pid"]
        flags += [
            f"--data-root={directory}/data",
            f"--exec-root={directory}/exec",
            f"--containerd-namespace=lifeboat-own-{os.getpid()}-{id(self)}",
        ]
        within = [
            "unshare",
            "--net",
            "--mount",
            "--propagation=private",
            "sh",
            "-ec",
            f'{self._setup}; umount /sys/fs/cgroup/unified 2>/dev/null || :; exec "$@"',
            directory,
        ]
        with open(f"{directory}/log", "ab") as log:
            self._daemon = subprocess.Popen(
                [*within, self._dockerd, *flags, *self._flags],
                env={**os.environ, "GOGC": "400", "PATH": f"{_WITH_CRUN}:{os.environ['PATH']}:/usr/sbin:/sbin"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        wait_until(self._answers, "the engine to start", seconds=120)

    def _answers(self):
        if self._daemon.poll() is not None:
            with open(f"{self._directory}/log") as log:
                raise AssertionError(f"the engine exited: {log.read()[-2000:]}")
        return subprocess.run(["docker", "--host", self.url, "version"], capture_output=True).returncode == 0

    def stop(self):
        """Stop the engine, which stops its containers first, as at a shutdown."""
        self._daemon.terminate()
        self._daemon.wait(120)

    def close(self):
        self.stop()
        self.client.close()
        shutil.rmtree(self._directory)
