"""Builds the small images that tests run, from the host's busybox, without pulling anything."""

from __future__ import annotations

import io
import json
import os
import re
import shutil
import subprocess
import tarfile
from pathlib import Path, PurePosixPath

SANDBOX_UID = 998
FAULTS = ("workload-exits", "supervisor-exits", "supervisor-never-connects")

# As a value in `files`: a named pipe.
FIFO = object()

_AGENT = Path(__file__).parents[1] / "agent"
_HELPER = "nemoclaw-gateway-control"
_AUGUST_LABEL = "lifeboat.test.august"
_MODIFIED = 1_700_000_000
_ROOT_ACCOUNT = "root:x:0:0:root:/root:/bin/sh\n"
_SHIPPED_DIRECTORIES = ("/root", "/run", "/tmp", "/usr/sbin", "/var/log", "/sandbox/.openclaw/workspace/memory")
_SHIPPED_FILES = {
    "/etc/passwd": f"{_ROOT_ACCOUNT}sandbox:x:{SANDBOX_UID}:{SANDBOX_UID}:sandbox:/sandbox:/bin/sh\n",
    "/etc/group": f"root:x:0:\nsandbox:x:{SANDBOX_UID}:\n",
    "/etc/motd": "A test image.\n",
    "/sandbox/SHIPPED.md": "This file came with the image.\n",
}
_FAULT_FILES = {
    # It lives just long enough for the supervisor to connect, so the phase does reach Ready.
    "workload-exits": {"/usr/local/bin/nemoclaw-start": ("#!/bin/sh\nsleep 1\nexit 1\n", 0o755)},
    # The supervisor refuses to run without the account that the workload drops to.
    "supervisor-exits": {"/etc/passwd": _ROOT_ACCOUNT, "/etc/group": "root:x:0:\n"},
    # glibc's loader opens this before anything else, and nobody ever writes to the pipe.
    "supervisor-never-connects": {"/etc/ld.so.preload": FIFO},
}


def live_binaries() -> Path | None:
    """Return the directory of real OpenShell binaries, if this run was given one."""
    directory = os.environ.get("LIFEBOAT_LIVE_OPENSHELL")
    return Path(directory).resolve() if directory else None


def build_image(client, tag, *, files=None, changes=()) -> str:
    """Import busybox and the stand-in agent as `tag`, and return the image's ID.

    `files` maps absolute paths to content, or to (content, mode). Whatever is under /sandbox belongs to the user
    `sandbox`. `changes` are Dockerfile instructions, applied after the default CMD, which runs the agent.
    """
    busybox = _find_program("busybox")
    applets = subprocess.run([busybox, "--list"], capture_output=True, text=True, check=True).stdout.split()
    # Everything lives under /usr, because OpenShell's default Landlock rules do not name /bin.
    links = {"/bin": "usr/bin", "/sbin": "usr/sbin", "/var/run": "../run"}
    links.update({f"/usr/bin/{applet}": "busybox" for applet in applets if applet != "busybox"})
    contents = {
        **_SHIPPED_FILES,
        **program_files(busybox, "/usr/bin/busybox"),
        **_agent_files(script.name for script in _AGENT.iterdir() if script.name != _HELPER),
        **{re.sub(r"^/(s?bin)/", r"/usr/\1/", path): content for path, content in (files or {}).items()},
    }
    progress = client.import_image_from_data(
        _archive(contents, links),
        # Podman 4 ignores a tag that is given apart.
        repository=tag,
        changes=[
            f"LABEL lifeboat.test={tag}",
            "ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
            'CMD ["nemoclaw-start"]',
            *changes,
        ],
    )
    outcome = json.loads(progress.splitlines()[-1])
    if "error" in outcome:
        raise RuntimeError(f"cannot import {tag}: {outcome['error']}")
    return client.inspect_image(tag)["Id"]


def sandbox_image(client, tag, *, fault=None, files=None, august=False) -> str:
    """Build an image that OpenShell can run or, given one of FAULTS, one on which a good sandbox's clone fails so.

    With `august` it is of NemoClaw as it was in August 2026: it has the control helper, and `create_sandbox` gives
    its sandboxes the shape of that time.
    """
    # OpenShell runs every exec as `/bin/bash -lc COMMAND`.
    needed = {"/bin/bash": ('#!/bin/sh\nexec /bin/sh "$@"\n', 0o755)}
    live = live_binaries()
    if live:
        # The real supervisor uses `ip netns` and long options, which busybox lacks.
        needed.update(program_files(_find_program("ip"), "/usr/sbin/ip"))
        needed.update(program_files(_find_program("nsenter"), "/usr/bin/nsenter"))
        needed.update(_library_files(live / "openshell-sandbox"))
    if fault:
        needed.update(_FAULT_FILES[fault])
    changes = ["USER sandbox"]
    if august:
        needed.update(_agent_files([_HELPER]))
        changes.append(f"LABEL {_AUGUST_LABEL}=true")
    return build_image(client, tag, files={**needed, **(files or {})}, changes=changes)


def is_from_august(client, image) -> bool:
    return _AUGUST_LABEL in (client.inspect_image(image)["Config"].get("Labels") or {})


def _agent_files(names):
    return {f"/usr/local/bin/{name}": ((_AGENT / name).read_bytes(), 0o755) for name in names}


def _find_program(name):
    found = shutil.which(name) or shutil.which(name, path="/usr/sbin:/sbin")
    if not found:
        raise RuntimeError(f"the test images are built from the host's {name}, which is not installed")
    return found


def program_files(program, destination):
    return {destination: (Path(program).read_bytes(), 0o755), **_library_files(program)}


def _library_files(program):
    # ldd fails on a static program, which needs no libraries.
    listing = subprocess.run(["ldd", program], capture_output=True, text=True, check=False).stdout
    return {path: (Path(path).read_bytes(), 0o755) for path in re.findall(r"(/\S+) \(0x", listing)}


def _archive(contents, links):
    directories = set(_SHIPPED_DIRECTORIES)
    for path in (*_SHIPPED_DIRECTORIES, *contents):
        directories.update(str(parent) for parent in PurePosixPath(path).parents)
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for path in sorted(directories - {"/"}):
            archive.addfile(_entry(path, tarfile.DIRTYPE, 0o1777 if path == "/tmp" else 0o755))
        for path in sorted(links.keys() - contents.keys()):
            archive.addfile(_entry(path, tarfile.SYMTYPE, 0o777, target=links[path]))
        for path, value in contents.items():
            content, mode = value if isinstance(value, tuple) else (value, 0o644)
            if content is FIFO:
                archive.addfile(_entry(path, tarfile.FIFOTYPE, mode))
            else:
                data = content.encode() if isinstance(content, str) else content
                archive.addfile(_entry(path, tarfile.REGTYPE, mode, size=len(data)), io.BytesIO(data))
    return buffer.getvalue()


def _entry(path, kind, mode, *, size=0, target=""):
    entry = tarfile.TarInfo(path.lstrip("/"))
    entry.type, entry.mode, entry.size, entry.linkname, entry.mtime = kind, mode, size, target, _MODIFIED
    entry.uid = entry.gid = SANDBOX_UID if PurePosixPath(path).parts[1] == "sandbox" else 0
    return entry
