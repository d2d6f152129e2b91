"""`forward service`: it stays in the foreground, has no PID file, and ends when its sandbox is not Ready."""

import os
import socket
import sys
import time
from _thread import start_new_thread

from support.standin.display import TICK, error_report
from support.standin.wire import Failure, receive, send, splice

_CHECK_SECONDS = 2


def forward(cli, name):
    target_port = cli.number("--target-port")
    target_host = cli.options.get("--target-host", "127.0.0.1")
    bind, _, port = cli.options.get("--local", str(target_port)).rpartition(":")
    bind = bind or "127.0.0.1"
    _require_ready(cli, name)
    try:
        listener = socket.create_server((bind, int(port)))
    except OSError as error:
        cause = f"{os.strerror(error.errno)} (os error {error.errno})"
        raise Failure(f"failed to bind local forward on {bind}:{port}", cause) from None
    route = f"{bind}:{listener.getsockname()[1]} -> {target_host}:{target_port}"
    print(f"{TICK} Forwarding {route} in sandbox {name} via gRPC", file=sys.stderr, flush=True)
    start_new_thread(_accept, (listener, cli, name, target_port))
    while True:
        time.sleep(_CHECK_SECONDS)
        _require_ready(cli, name, connected=True)


def _require_ready(cli, name, connected=False):
    try:
        phase = cli.ask("phase", name=name)["phase"]
    except Failure as failure:
        if connected:
            status = "code: 'The service is currently unavailable', message: \"tcp connect error\""
            raise Failure(status, *failure.args) from None
        raise
    if phase is None:
        raise Failure(f"sandbox '{name}' no longer exists; stopping service forward")
    if phase != "Ready":
        raise Failure(f"sandbox '{name}' is no longer ready (phase: {phase}); stopping service forward")


def _accept(listener, *destination):
    while True:
        start_new_thread(_relay, (listener.accept()[0], *destination))


def _relay(visitor, cli, name, port):
    with visitor:
        try:
            token = cli.ask("open_tunnel", name=name)["token"]
            with send(cli.port, "relay", token=token, port=str(port)) as upstream:
                with upstream.makefile("rb", buffering=0) as replies:
                    receive(replies)
                splice(visitor, upstream)
        except Failure as failure:
            if failure.args[0].endswith(('"sandbox is not ready"', '"sandbox not found"')):
                print(error_report(f"service forward stopped: {failure.args[0]}"), file=sys.stderr, flush=True)
                os._exit(1)
