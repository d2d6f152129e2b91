"""Boot copies of a disk image, reach them over SSH, reboot them and cut their power.

Each boot has a network and mounts of its own, and all that it writes is in the machine's directory.
"""

import contextlib
import fcntl
import os
import shlex
import struct
import subprocess
import uuid
from pathlib import Path

from support.hosts.systemd import remove_cgroup
from support.machine.image import UID, USER, VOLUMES, make_disk, native_architecture
from support.waiting import wait_until

_PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"
_DISKS = ("root.img", "volumes.img")
_MOUNT_DISKS = f"mount -o loop root.img root; mount -o loop volumes.img root{VOLUMES}"


class Machine:
    """A machine with two disks, the second for Docker's volumes. Subclasses boot it and cut its power."""

    def __init__(self, image, directory, like=None):
        """Make the disks from the image, or copy them from the machine `like`, which is off."""
        self.image, self.directory, self._process = image, directory, None
        (directory / "root").mkdir(parents=True)
        if like:
            self._run("cp", "--sparse=always", *(like.directory / name for name in (*_DISKS, "key")), ".")
            return
        self._run("cp", "--sparse=always", image.directory / "root.img", ".")
        make_disk(directory / "volumes.img")
        self._run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "key")
        self.edit_disks(f"""
            install -D -m 600 key.pub root/root/.ssh/authorized_keys
            install -d -m 700 -o {UID} -g {UID} root/home/{USER}/.ssh
            install -m 600 -o {UID} key.pub root/home/{USER}/.ssh/authorized_keys
        """)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._process:
            self._kill()
        for disk in _DISKS:
            (self.directory / disk).unlink()

    def _run(self, *command):
        subprocess.run(command, cwd=self.directory, env={"PATH": _PATH}, stdin=subprocess.DEVNULL, check=True)

    def edit_disks(self, script, *arguments):
        """Run a script on the host while the machine is off. Its files are in `root`."""
        self._run("unshare", "--mount", "sh", "-ec", f"{_MOUNT_DISKS}\n{script}", "sh", *arguments)
        self._await_free_disks()

    def _await_free_disks(self):
        def is_attached():
            return any(_backing_file(device).parent == self.directory for device in Path("/sys/block").glob("loop*"))

        wait_until(lambda: not is_attached(), "the machine's disks to be released", seconds=120)

    @property
    def ssh_options(self):
        settings = {
            "ProxyCommand": f"nsenter --net={self.directory}/net busybox nc 127.0.0.1 22",
            "IdentityFile": self.directory / "key",
            "UserKnownHostsFile": "/dev/null",
            "StrictHostKeyChecking": "no",
            "KexAlgorithms": "curve25519-sha256",
            "BatchMode": "yes",
            "LogLevel": "error",
        }
        return ["-F", "/dev/null", *(f"-o{name}={value}" for name, value in settings.items())]

    def attempt(self, script, user="root"):
        """Run a script over SSH. Root keeps its connection, and the ordinary user is logged out at the end."""
        shared = ["-oControlMaster=auto", "-oControlPersist=yes", f"-oControlPath={self.directory}/ssh"]
        command = ["ssh", *self.ssh_options, *(shared if user == "root" else ()), f"{user}@machine"]
        command.append(shlex.join(["sh", "-ec", script]))
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=900)

    def sh(self, script, user="root"):
        """Run a script that must succeed, and return its stripped output."""
        done = self.attempt(script, user)
        assert done.returncode == 0, f"{script}: {done.stdout}{done.stderr}"
        return done.stdout.strip()

    @contextlib.contextmanager
    def docker_socket(self):
        """Yield the URL of a socket on the host that leads to the machine's Docker."""
        local = self.directory / "docker.sock"
        command = ["ssh", *self.ssh_options, "-N", "-L", f"{local}:/run/docker.sock", f"{USER}@machine"]
        with subprocess.Popen(command) as tunnel:
            try:
                wait_until(local.exists, "the tunnel to Docker")
                yield f"unix://{local}"
            finally:
                tunnel.terminate()
                local.unlink(missing_ok=True)

    def boot(self):
        """Power on, and return once SSH answers."""
        console = self.directory / "console.log"
        with console.open("a") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            command = ["setpriv", "--pdeathsig=TERM", *self._command()]
            self._process = subprocess.Popen(command, cwd=self.directory, env={"PATH": _PATH}, **streams)

        def answers():
            assert self._process.poll() is None, console.read_text(errors="replace")[-3000:]
            if not (pid := self._process_in_network()):
                return False
            (self.directory / "net").unlink(missing_ok=True)
            (self.directory / "net").symlink_to(f"/proc/{pid}/ns/net")
            return self.attempt("test ! -e /run/nologin").returncode == 0

        wait_until(answers, "the machine to boot", seconds=600)

    def power_off(self, verb="poweroff"):
        self.attempt(f"systemctl {verb}")
        self._process.wait(600)
        self._kill()

    def reboot(self):
        self.power_off("reboot")
        self.boot()

    def cut_power(self):
        """End the machine at once, so that it loses all that has not reached its disks."""
        self._kill()

    def _kill(self):
        self._process.kill()
        self._process.wait()
        self._process = None
        (self.directory / "ssh").unlink(missing_ok=True)

    def _command(self):
        raise NotImplementedError

    def _process_in_network(self):
        """Return a process in the machine's network, or None while it is too early to connect."""
        raise NotImplementedError


class Emulated(Machine):
    """A machine under QEMU, with its own kernel."""

    def _command(self):
        is_arm = self.image.architecture == "arm64"
        board = ["-machine", "virt", "-cpu", "neoverse-n1"] if is_arm else ["-cpu", "max"]
        # With that, the guest's clock follows its own progress, so a slow host does not make its services time out.
        options = ["-icount", "shift=1", "-m", "2G", "-nographic", "-no-reboot", *board]
        options += ["-kernel", self.image.directory / "kernel", "-initrd", self.image.directory / "initrd"]
        options += ["-append", f"console={'ttyAMA0' if is_arm else 'ttyS0'} quiet panic=-1 systemd.show_status=1"]
        for disk in _DISKS:
            options += ["-drive", f"file={disk},format=raw,if=virtio"]
        options += ["-netdev", "user,id=net,restrict=on,hostfwd=tcp:127.0.0.1:22-:22"]
        options += ["-device", "virtio-net-pci,netdev=net,romfile="]
        (self.directory / "console.log").write_text("")
        return ["unshare", "--net", "sh", "-c", 'ip link set lo up; exec "$@"', "sh", self.image.emulator, *options]

    def _process_in_network(self):
        # QEMU accepts a connection before the guest can, and then leaves it hanging.
        return b"multi-user.target" in (self.directory / "console.log").read_bytes() and self._process.pid


# systemd-nspawn gives the machine the kind of cgroups that it finds itself, so it is shown only version 2.
_NSPAWN = f"""
echo $$ >"$1/cgroup.procs"; mount --bind "$0" /sys/fs/cgroup; mount -t tmpfs none /run
{_MOUNT_DISKS}
export SYSTEMD_NSPAWN_API_VFS_WRITABLE=network SYSTEMD_SECCOMP=0
exec systemd-nspawn --directory=root --boot --private-network --register=no --keep-unit --capability=all \\
  --link-journal=no --resolv-conf=off --timezone=off --console=read-only
"""
# EXT4_IOC_SHUTDOWN, and its flag to write neither the journal nor any data.
_SHUT_DOWN_EXT4, _WITHOUT_FLUSH = 0x8004587D, struct.pack("I", 2)


class Quick(Machine):
    """A machine under systemd-nspawn, which boots in seconds and shares the host's kernel."""

    def _command(self):
        assert self.image.architecture == native_architecture()
        rows = map(str.split, Path("/proc/self/mounts").read_text().splitlines())
        top = next(point for _, point, kind, *_ in rows if kind == "cgroup2")
        own = Path("/proc/self/cgroup").read_text().rpartition("0::")[2].strip()
        self._cgroup = Path(top + own, f"lifeboat-machine-{uuid.uuid4().hex[:12]}")
        self._cgroup.mkdir()
        return ["unshare", "--mount", "sh", "-ec", _NSPAWN, top, self._cgroup]

    def _process_in_network(self):
        with contextlib.suppress(OSError):
            return next(iter((self._cgroup / "payload/init.scope/cgroup.procs").read_text().split()), None)
        return None

    def cut_power(self):
        root = f"/proc/{self._process_in_network()}/root"
        with contextlib.ExitStack() as opened:
            disks = []
            for name, mount_point in zip(_DISKS, ("/", VOLUMES)):
                disks.append(disk := os.open(root + mount_point, os.O_RDONLY))
                opened.callback(os.close, disk)
                number = os.fstat(disk).st_dev
                # On any other disk, this would cut the host's own power.
                assert (
                    _backing_file(Path(f"/sys/dev/block/{os.major(number)}:{os.minor(number)}"))
                    == self.directory / name
                )
            (self._cgroup / "cgroup.freeze").write_text("1")
            for disk in disks:
                fcntl.ioctl(disk, _SHUT_DOWN_EXT4, _WITHOUT_FLUSH)
        self._kill()

    def _kill(self):
        (self._cgroup / "cgroup.kill").write_text("1")
        super()._kill()
        remove_cgroup(self._cgroup)
        self._await_free_disks()


def _backing_file(device):
    """Return the file behind a loop device, or / if it has none."""
    with contextlib.suppress(OSError):
        return Path((device / "loop/backing_file").read_text().strip())
    return Path("/")
