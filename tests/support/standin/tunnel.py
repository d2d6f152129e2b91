"""Stands in for the `ssh -N -L` process behind a forward, and takes its command line.

Like ssh, it learns that its session has ended only when it next has something to send: at a connection, which it
drops, or at a keepalive. Until then it listens and looks alive.
"""

import os
import socket
import threading
import time

from support.standin.wire import Failure, ask, receive, send, splice

_KEEPALIVE_SECONDS = 15


def main(arguments):
    proxy = next(argument for argument in arguments if argument.startswith("ProxyCommand=")).split()
    gateway_port = int(_after("--gateway", proxy).strip("'").rpartition(":")[2])
    token = _after("--token", proxy)
    bind, port, _, _ = _after("-L", arguments).rsplit(":", 3)
    listener = socket.create_server((bind, int(port)))
    threading.Thread(target=_keep_alive, args=[gateway_port, token], daemon=True).start()
    while True:
        visitor, _ = listener.accept()
        threading.Thread(target=_relay, args=[visitor, gateway_port, token, port], daemon=True).start()


def _after(flag, words):
    return words[words.index(flag) + 1]


def _keep_alive(gateway_port, token):
    while True:
        time.sleep(_KEEPALIVE_SECONDS)
        try:
            ask(gateway_port, "keep_tunnel", token=token)
        except Failure:
            os._exit(255)


def _relay(visitor, gateway_port, token, port):
    try:
        upstream = send(gateway_port, "relay", token=token, port=port)
        # Unbuffered, or the first bytes from the sandbox could be read along with the reply.
        with upstream.makefile("rb", buffering=0) as replies:
            receive(replies)
    except Failure:
        os._exit(255)
    with visitor, upstream:
        splice(visitor, upstream)
