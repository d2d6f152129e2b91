"""`python -m support.keeper up|down`: keeps a molecule scenario's world alive from `create` to `destroy`.

The scenario's world.py has a context manager `world(client, name, directory)`, which yields its inventory.
"""

import contextlib
import fcntl
import json
import os
import runpy
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

SCENARIO = Path(os.environ["MOLECULE_SCENARIO_DIRECTORY"])
EPHEMERAL = Path(os.environ["MOLECULE_EPHEMERAL_DIRECTORY"])
INVENTORY, LOCK, LOG = EPHEMERAL / "inventory/world.json", EPHEMERAL / "keeper.lock", EPHEMERAL / "keeper.log"
_READY = b"ready\n"


def up():
    down()
    # The last block of ports, which no worker of pytest has.
    env = {**os.environ, "PYTEST_XDIST_WORKER": "gw23"}
    command = [sys.executable, "-m", "support.keeper", "keep"]
    with LOG.open("w") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": log}
        keeper = subprocess.Popen(command, env=env, start_new_session=True, **streams)
    if keeper.stdout.readline() != _READY:
        keeper.wait()
        _report_trouble()


def down():
    with LOCK.open("a+") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.kill(int(LOCK.read_text()), signal.SIGTERM)
            fcntl.flock(lock, fcntl.LOCK_EX)
    _report_trouble()


def _report_trouble():
    said = LOG.read_text() if LOG.exists() else ""
    LOG.unlink(missing_ok=True)
    if "Traceback" in said:
        sys.exit(said)


def keep():
    # Only the process's end lets go of it, so `down` finds the log complete.
    lock = os.open(LOCK, os.O_WRONLY | os.O_TRUNC)
    os.write(lock, b"%d" % os.getpid())
    fcntl.flock(lock, fcntl.LOCK_EX)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())

    import docker
    from support.collection import forget

    name = f"lb-{os.urandom(4).hex()}"
    with contextlib.ExitStack() as stack:
        stack.callback(forget, name)
        stack.callback(INVENTORY.unlink, missing_ok=True)
        directory = Path(tempfile.mkdtemp(prefix="lifeboat-molecule-"))
        stack.callback(shutil.rmtree, directory)
        client = stack.enter_context(docker.APIClient(version="auto", **docker.utils.kwargs_from_env()))
        inventory = stack.enter_context(runpy.run_path(SCENARIO / "world.py")["world"](client, name, directory))
        INVENTORY.write_text(json.dumps(inventory, default=str))
        os.write(1, _READY)
        while True:
            signal.pause()


if __name__ == "__main__":
    {"up": up, "down": down, "keep": keep}[sys.argv[1]]()
