"""Small file systems that really fill up."""

import contextlib
import os
import subprocess

import pytest


@contextlib.contextmanager
def small_disk(directory, mebibytes, owner=0):
    if os.geteuid() != 0:
        pytest.skip("mounting a small file system needs root")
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
