"""The calling end of the stand-in's protocol. The CLI loads this at every start, so it imports little."""

import contextlib
import json
import socket

_REFUSED = ("tcp connect error", "tcp connect error", "Connection refused (os error 111)")


class Failure(Exception):
    """A message and its causes, outermost first."""


class UsageError(Exception):
    pass


def send(gateway_port, call, **arguments) -> socket.socket:
    connection = socket.socket()
    if connection.connect_ex(("127.0.0.1", gateway_port)):
        connection.close()
        raise Failure("transport error", *_REFUSED)
    connection.sendall(json.dumps({"call": call, **arguments}).encode() + b"\n")
    return connection


def receive(replies) -> dict:
    try:
        reply = json.loads(replies.readline())
    except (OSError, ValueError):
        raise Failure("code: 'Unknown error', message: \"transport error\"") from None
    if "error" in reply:
        raise Failure(reply["error"])
    return reply


def ask(gateway_port, call, **arguments) -> dict:
    with send(gateway_port, call, **arguments) as connection, connection.makefile("rb") as replies:
        return receive(replies)


def splice(one, other):
    """Copy both directions, until both have ended."""
    import threading  # Only forwards pay for it.

    outward = threading.Thread(target=pump, args=[one, other], daemon=True)
    outward.start()
    pump(other, one)
    outward.join()


def pump(source, destination):
    """Copy one direction of a connection, and pass its end on."""
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            destination.sendall(data)
    with contextlib.suppress(OSError):
        destination.shutdown(socket.SHUT_WR)
