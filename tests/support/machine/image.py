"""Build a Debian disk image from the distribution's packages, with a kernel and an initrd to boot it under QEMU."""

import fcntl
import hashlib
import lzma
import os
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from support.collection import CHECKOUT

USER, UID = "operator1", 1000
_PACKAGES = (
    "systemd-sysv dbus dbus-user-session libpam-systemd openssh-server sudo iproute2 iptables kmod procps "
    "docker.io docker-cli python3 python3-docker python3-yaml busybox-static"
)
# The watch and rootless Docker. An emulated machine has no use for them, and would take minutes to install them.
_NATIVE_PACKAGES = "ansible-core git lsof rootlesskit slirp4netns uidmap"
_EMULATORS = {"amd64": "x86_64", "arm64": "aarch64"}
_BOOT_MODULES = ("virtio_pci", "virtio_blk", "virtio_net", "ext4")
VOLUMES = "/var/lib/docker/volumes"

# Runs in the new system. The masked units are slow under emulation, or would change the host's kernel under nspawn.
_CUSTOMIZE = f"""
useradd --create-home --uid {UID} --groups docker --shell /bin/bash {USER}
echo '{USER} ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/{USER}
echo machine >/etc/hostname
echo '127.0.0.1 localhost machine' >/etc/hosts
mkdir -p {VOLUMES} /var/log/journal
cat >/etc/systemd/system/qemu-network.service <<END
[Unit]
ConditionPathExists=/sys/class/net/eth0
[Service]
Type=oneshot
ExecStart=sh -c 'ip address add 10.0.2.15/24 dev eth0 && ip link set eth0 up'
[Install]
WantedBy=multi-user.target
END
systemctl enable qemu-network.service
systemctl mask apparmor.service systemd-udevd.service systemd-udevd-control.socket systemd-udevd-kernel.socket \\
  systemd-udev-trigger.service systemd-binfmt.service systemd-sysctl.service systemd-firstboot.service \\
  getty.target serial-getty@.service console-getty.service apt-daily.timer apt-daily-upgrade.timer \\
  dpkg-db-backup.timer fstrim.timer
"""
_INIT = f"""#!/busybox sh
set -e
/busybox mount -t devtmpfs none /dev
for module in /*.ko; do /busybox insmod $module; done
/busybox mount -t ext4 /dev/vda /root
/busybox mount -t ext4 /dev/vdb /root{VOLUMES}
exec /busybox switch_root /root /sbin/init
"""
# Only a user namespace has a table of emulators that is not the host's.
_WITH_EMULATOR = """
mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
grep -v '^#' "/usr/lib/binfmt.d/qemu-$0.conf" >/proc/sys/fs/binfmt_misc/register
exec "$@"
"""


class Image(NamedTuple):
    architecture: str
    directory: Path

    @property
    def emulator(self):
        return f"qemu-system-{_EMULATORS[self.architecture]}"


def native_architecture():
    return subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip()


def image_of(architecture):
    """Return the image, which is built only if this file has changed since the last one."""
    cache = Path(os.environ.get("LIFEBOAT_MACHINE_IMAGES") or CHECKOUT / ".ansible/machines").resolve()
    cache.mkdir(parents=True, exist_ok=True)
    recipe = hashlib.sha256(repr([_PACKAGES, _NATIVE_PACKAGES, _CUSTOMIZE, _INIT]).encode()).hexdigest()[:12]
    directory = cache / f"{architecture}-{recipe}"
    with open(cache / f"{architecture}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (directory / "root.img").exists():
            for outdated in cache.glob(f"{architecture}-{'[0-9a-f]' * len(recipe)}"):
                shutil.rmtree(outdated)
            directory.mkdir()
            _build(architecture, directory)
    return Image(architecture, directory)


def _build(architecture, directory):
    tree = directory / "tree"
    _install(architecture, tree)
    (kernel,) = tree.glob("boot/vmlinuz-*")
    shutil.copy(kernel, directory / "kernel")
    _make_initrd(tree, directory)
    make_disk(directory / "unfinished.img", "-d", tree)
    shutil.rmtree(tree)
    (directory / "unfinished.img").rename(directory / "root.img")


def make_disk(file, *options):
    subprocess.run(["/usr/sbin/mkfs.ext4", "-q", *options, file, "8G"], check=True, stdout=subprocess.DEVNULL)


def _install(architecture, tree):
    is_native = architecture == native_architecture()
    packages = f"{_PACKAGES} linux-image-cloud-{architecture} {_NATIVE_PACKAGES if is_native else ''}"
    command = [
        *("mmdebstrap", "--mode=root", "--variant=apt", f"--architectures={architecture}", f"--include={packages}"),
        *(f"--dpkgopt=path-exclude=/usr/share/{unused}/*" for unused in ("doc", "man", "locale")),
        *("--dpkgopt=force-unsafe-io", "--skip=check/qemu", '--customize-hook=chroot "$1" sh -ec "$CUSTOMIZE"'),
        *("trixie", tree),
    ]
    env = {**os.environ, "CUSTOMIZE": _CUSTOMIZE, "INITRD": "No"}
    apart = ["unshare", "--mount", "--pid", "--fork", "--mount-proc"]
    if is_native:
        subprocess.run([*apart, *command], env=env, check=True, stdin=subprocess.DEVNULL)
    else:
        _run_in_user_namespace([*apart, "sh", "-ec", _WITH_EMULATOR, _EMULATORS[architecture], *command], env)


def _run_in_user_namespace(command, env):
    waiting = ["unshare", "--user", "sh", "-c", 'echo; read mapped; exec "$@" >&2', "sh", *command]
    with subprocess.Popen(waiting, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        for table in ("uid_map", "gid_map"):
            Path(f"/proc/{process.pid}/{table}").write_text("0 0 65536")
        process.communicate(b"\n")
    assert process.returncode == 0, f"{command} failed"


def _make_initrd(tree, directory):
    """Make an initrd of busybox and the drivers of the disks and the network. Debian's is slow under emulation."""
    (files := directory / "initrd.d").mkdir()
    (modules,) = tree.glob("usr/lib/modules/*")
    needs = dict(line.split(":") for line in (modules / "modules.dep").read_text().splitlines())
    wanted = [path for path in needs if Path(path).name.partition(".")[0] in _BOOT_MODULES]
    in_order = dict.fromkeys(each for path in wanted for each in [*reversed(needs[path].split()), path])
    for number, path in enumerate(in_order):
        (files / f"{number:02}.ko").write_bytes(lzma.decompress((modules / path).read_bytes()))
    shutil.copy(tree / "usr/bin/busybox", files)
    (files / "init").write_text(_INIT)
    (files / "init").chmod(0o755)
    for mount_point in ("dev", "root"):
        (files / mount_point).mkdir()
    subprocess.run("find . | busybox cpio -o -H newc >../initrd", shell=True, cwd=files, check=True)
    shutil.rmtree(files)
