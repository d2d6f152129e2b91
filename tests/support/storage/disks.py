"""Small file systems that really fill up."""

import contextlib
import subprocess

from support.privileges import require_root


@contextlib.contextmanager
def small_disk(directory, mebibytes, owner=0):
    require_root("mounting a small file system")
    directory.mkdir()
    subprocess.run(
        ["mount", "-t", "tmpfs", "-o", f"size={mebibytes}m,mode=700,uid={owner}", "tmpfs", directory], check=True
    )
    try:
        yield directory
    finally:
        subprocess.run(["umount", "--lazy", directory], check=True)


def fill(directory):
    with contextlib.suppress(OSError), open(directory / "ballast", "ab", buffering=0) as ballast:
        while True:
            ballast.write(b"x" * (1 << 16))
