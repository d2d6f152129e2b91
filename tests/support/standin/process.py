"""The stand-in gateway as a process of its own.

The gateway's threads stay in the test process, where tests can watch and steer them. `openshell-gateway` holds a
connection to it, and the gateway serves for as long as that connection lasts.
"""

import contextlib
import signal
import socket
import sys
import threading


def _address(namespace):
    return f"\0{namespace}"


class Switch:
    """The test process's end."""

    def __init__(self, namespace, start, stop):
        self._start, self._stop = start, stop
        self._holders = []
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(_address(namespace))
        self._listener.listen()
        threading.Thread(target=self._accept, daemon=True).start()

    def await_idle(self):
        while self._holders:
            self._holders.pop().join()

    def close(self):
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                holder = threading.Thread(target=self._hold, args=[self._listener.accept()[0]], daemon=True)
                holder.start()
                self._holders.append(holder)

    def _hold(self, connection):
        with connection:
            try:
                self._start()
            except OSError as error:
                connection.sendall(str(error).encode())
            else:
                self._stop(clean=bool(connection.recv(1)))


def main(arguments):
    (namespace,) = arguments
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(_address(namespace))
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: connection.send(b"."))
        if error := connection.recv(4096):
            print(f"Error: {error.decode()}", file=sys.stderr)
            return 1
    return 0
