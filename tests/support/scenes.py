"""Situations that several tests, and the demo, start from."""

import io
import re
import tarfile

from support.images import SANDBOX_UID
from support.plain import shell
from support.steps import fetch, start, stop

AT_ONCE = {"settle": 0}
MEMORY = "The user's cat is called Bosun."
MEMORY_FILE = "/sandbox/.openclaw/workspace/memory/a.md"
# Healthy until this file exists, which no restart removes.
WEDGED = {"command": ["test", "!", "-e", "/etc/wedged"], "settle": 0}


def remember(container):
    shell(container, f'echo "{MEMORY}" > {MEMORY_FILE}; chmod 640 {MEMORY_FILE}', user="sandbox")


def lose_agent(sandbox):
    """What a reboot does to a keepalive sandbox: it is Ready again, and its agent is gone."""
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
    """The counts in a playbook's last line."""
    assert "PLAY RECAP" in run.stdout, run.stdout
    return {name: int(count) for name, count in re.findall(r"(\w+)=(\d+)", run.stdout.rpartition("PLAY RECAP")[2])}


def succeeded(run):
    assert run.returncode == 0, run.stdout
    return recap(run)
