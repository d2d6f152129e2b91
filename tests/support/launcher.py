"""Starts each module call as a fork of one process that has done the imports, which are most of a call's cost."""

import atexit
import functools
import gc
import importlib
import json
import os
import runpy
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

from support import quick_clock

PLUGINS = "ansible_collections.lifeboat.recovery.plugins"
_ONE_REQUEST_AT_A_TIME = threading.Lock()


@functools.cache
def _server(python, collections):
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    path = os.pathsep.join([collections, os.path.dirname(os.path.dirname(__file__))])
    with theirs:
        server = subprocess.Popen([python, "-m", __name__], stdin=theirs, env={**os.environ, "PYTHONPATH": path})
    atexit.register(lambda: (ours.close(), server.wait()))
    return ours


def run(python, module, request, env, preload=None):
    """Run a module, and return its stdout and stderr. `preload` is a module to `install` first, and its arguments."""
    (stdin, feed), (out, stdout) = os.pipe(), os.pipe()
    stderr = os.memfd_create("stderr")
    with _ONE_REQUEST_AT_A_TIME:
        order = json.dumps([module, env, preload]).encode()
        socket.send_fds(_server(python, env["PYTHONPATH"]), [order], [stdin, stdout, stderr])
    os.close(stdin)
    os.close(stdout)
    with open(feed, "wb") as pipe:
        pipe.write(request)
    with open(out, "rb") as output, open(stderr, "rb") as errors:
        return output.read(), os.pread(errors.fileno(), 1 << 20, 0)


def _serve():
    """Fork for each request. Return only in a fork, with its request."""
    importlib.import_module(f"{PLUGINS}.module_utils._module")
    package = importlib.import_module(f"{PLUGINS}.module_utils._lifeboat")
    (top,) = map(Path, package.__path__)
    for file in sorted(top.rglob("*.py")):
        parts = file.relative_to(top).with_suffix("").parts
        if parts[0] != "watch":
            importlib.import_module(".".join([package.__name__, *parts]))
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    orders = socket.socket(fileno=0)
    while True:
        order, streams, _, _ = socket.recv_fds(orders, 1 << 20, 3)
        if not order:
            sys.exit()
        is_fork = os.fork() == 0
        for number, stream in enumerate(streams):
            if is_fork:
                os.dup2(stream, number)
            os.close(stream)
        if is_fork:
            orders.detach()
            return json.loads(order)


def _become(module, env, preload):
    os.setsid()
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
    except SystemExit:
        sys.stdout.flush()
        # An orderly end would copy every page of the fork.
        os._exit(0)


if __name__ == "__main__":
    _become(*_serve())
