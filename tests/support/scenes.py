"""Situations that several tests, and the demo, start from."""

import io
import posixpath
import re
import shlex
import tarfile

from support.containers.images import SANDBOX_UID
from support.containers.plain import shell
from support.openshell.steps import fetch, start, stop

HELPER = "/usr/local/bin/nemoclaw-gateway-control"
AT_ONCE = {"settle": 0}
MEMORY = "The user's cat is called Bosun."
MEMORY_FILE = "/sandbox/.openclaw/workspace/memory/a.md"
# Healthy until this file exists, which no restart removes.
WEDGED = {"command": ["test", "!", "-e", "/etc/wedged"], "settle": 0}
# A sandbox policy that also lets a volume at /data be written.
POLICY = {
    "version": 1,
    "filesystem_policy": {
        "include_workdir": True,
        "read_only": ["/usr", "/lib", "/lib64", "/proc", "/etc", "/dev/urandom", "/var/log"],
        "read_write": ["/sandbox", "/tmp", "/dev/null", "/data"],
    },
    "landlock": {"compatibility": "best_effort"},
}


def remember(container):
    shell(container, f'echo "{MEMORY}" > {MEMORY_FILE}; chmod 640 {MEMORY_FILE}', user="sandbox")


def lose_agent(sandbox):
    """Do what a reboot does to a keepalive sandbox: it is Ready again, and its agent is gone."""
    sandbox.start_agent_beside()
    remember(sandbox.containers()[0])
    stop(sandbox)
    start(sandbox)


def recalled(port):
    status, body = fetch(port, "/memory/a.md")
    assert status == 200
    return body.decode().strip()


def add_small_files(client, container, count):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for number in range(count):
            content = f"note {number}\n".encode()
            entry = tarfile.TarInfo(f"notes/{number // 1000}/{number}.md")
            entry.size, entry.uid, entry.gid = len(content), SANDBOX_UID, SANDBOX_UID
            archive.addfile(entry, io.BytesIO(content))
    client.put_archive(container, "/sandbox", buffer.getvalue())


def recap(run):
    """Return the counts in a playbook's last line."""
    assert "PLAY RECAP" in run.stdout, run.stdout
    return {name: int(count) for name, count in re.findall(r"(\w+)=(\d+)", run.stdout.rpartition("PLAY RECAP")[2])}


def succeeded(run):
    assert run.returncode == 0, run.stdout
    return recap(run)


def install(container, path, script):
    """Put a shell script into a running container, as a program of its image."""
    text = shlex.quote(f"#!/bin/sh\n{script}\n")
    shell(container, f"mkdir -p {posixpath.dirname(path)}; printf %s {text} > {path}; chmod 755 {path}")


def script_helper(container, *replies):
    """Answer successive control requests with these shell replies. "" and all later ones get the helper's own."""
    cases = " ".join(f"{number}) {reply or ':'};;" for number, reply in enumerate(replies, 1))
    shell(container, f"rm -f /tmp/requests; cp -n {HELPER} /usr/local/bin/own-helper")
    count = 'echo "$1" >> /tmp/requests; case $(wc -l < /tmp/requests) in'
    install(container, HELPER, f'{count} {cases} esac\nexec /usr/local/bin/own-helper "$@"')


def serve_too(sandbox, *ports):
    """Make the stand-in agent also answer on these ports, from its next start."""
    shell(sandbox.containers()[0], f"echo {' '.join(map(str, ports))} > /sandbox/extra-ports")


def install_nemoclaw(nemoclaw_dir, files):
    """Write the few files of a NemoClaw checkout that say what it expects."""
    for name, text in {"bin/nemoclaw.js": "", **files}.items():
        (file := nemoclaw_dir / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)


def layer(described, name):
    (found,) = (layer for layer in described["layers"] if layer["name"] == name)
    return found


def only(result):
    (sandbox,) = result["sandboxes"]
    return sandbox
