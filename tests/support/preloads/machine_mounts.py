"""As a `preload` or a Python: mounts a machine's tree over the host's. The target's Python has no pytest."""

import ctypes
import os
import subprocess
import sys

_CLONE_NEWNS = 0x20000


def install(root):
    if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWNS):
        raise OSError(ctypes.get_errno(), "cannot make a mount namespace")
    script = """
        mount --make-rprivate /
        for path in /sys /proc/driver /proc/sys/kernel/osrelease; do mount --bind "$0$path" $path; done
        for path in /etc /usr; do mount -t overlay -o "lowerdir=$0$path:$path" overlay $path; done
        mount -t tmpfs tmpfs /dev
        cp -a "$0/dev/." /dev
    """
    subprocess.run(["sh", "-ec", script, root], check=True)


if __name__ == "__main__":
    install(sys.argv[1])
    os.execv(sys.executable, [sys.executable, *sys.argv[2:]])
