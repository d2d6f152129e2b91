"""Starts each module call as a fork of one process that has done the imports, which are most of a call's cost."""

import atexit
import fcntl
import functools
import gc
import importlib
import json
import marshal
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from support import launcher_client, quick_clock

PLUGINS = "ansible_collections.lifeboat.recovery.plugins"
_ONE_START_AT_A_TIME = threading.Lock()


@functools.cache
def _started(python, collections):
    path = os.pathsep.join([collections, os.path.dirname(os.path.dirname(__file__))])
    directory = tempfile.TemporaryDirectory(prefix="lifeboat-launcher-")
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(address := f"{directory.name}/socket")
        listener.listen()
        command, env = [python, "-m", __name__, str(listener.fileno())], {**os.environ, "PYTHONPATH": path}
        server = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()], env=env)
    atexit.register(lambda: (server.communicate(), directory.cleanup()))
    return address


def address_of(python, collections):
    """Return the socket of the launcher for that Python, which is started if need be."""
    with _ONE_START_AT_A_TIME:
        return _started(python, collections)


def run(python, module, request, env, preload=None):
    """Run a module, and return its stdout and stderr. `preload` is a module to `install` first, and its arguments."""
    out, stdout = os.pipe()
    address = address_of(python, env["PYTHONPATH"])
    # Through JSON, so that a preload's arguments are plain values.
    preload = json.loads(json.dumps(preload))
    with (
        tempfile.TemporaryFile() as errors,
        launcher_client.start(address, module, request, env, [stdout, errors.fileno()], preload),
    ):
        os.close(stdout)
        with open(out, "rb") as output:
            return output.read(), os.pread(errors.fileno(), 1 << 20, 0)


def _serve():
    """Fork for each request. Return only in a fork, with the connection to its caller."""
    importlib.import_module(f"{PLUGINS}.module_utils._module")
    package = importlib.import_module(f"{PLUGINS}.module_utils._lifeboat")
    (top,) = map(Path, package.__path__)
    for file in sorted(top.rglob("*.py")):
        parts = file.relative_to(top).with_suffix("").parts
        if parts[0] != "watch":
            importlib.import_module(".".join([package.__name__, *parts]))
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(fileno=int(sys.argv.pop())) as listener:
        while sys.stdin not in select.select([sys.stdin, listener], [], [])[0]:
            caller = listener.accept()[0]
            if os.fork() == 0:
                return caller
            caller.close()
    sys.exit()


def _become(caller):
    order, streams, _, _ = socket.recv_fds(caller, 1 << 20, 3)
    module, env, directory, mask, preload = marshal.loads(order)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    # A caller that is killed takes the module with it.
    fcntl.fcntl(caller, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(caller, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(caller, fcntl.F_SETFL, os.O_ASYNC)
    os.setsid()
    os.chdir(directory)
    os.umask(mask)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    signal.alarm(900)
    os.environ.clear()
    os.environ.update(env)
    quick_clock.install(importlib.import_module(f"{PLUGINS}.module_utils._lifeboat.core.clock").CLOCK)
    if preload:
        importlib.import_module(preload[0]).install(*preload[1:])
    try:
        runpy.run_module(f"{PLUGINS}.modules.{module}", run_name="__main__")
    except SystemExit as end:
        sys.stdout.flush()
        caller.send(bytes([end.code or 0]))
        # An orderly end would copy every page of the fork.
        os._exit(0)


if __name__ == "__main__":
    _become(_serve())
