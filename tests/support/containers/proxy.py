"""A proxy in front of the engine's socket, which sees each request and can make it go wrong."""

import contextlib
import json
import os
import re
import select
import shutil
import signal
import socket
import socketserver
import struct
import tempfile
import threading
import time
from dataclasses import dataclass, field
from urllib.parse import unquote

HELPER = "lifeboat-helper-"


class Call:
    """One request. A fault is a function of one of these."""

    def __init__(self, line, client, head, early_body, engine_socket):
        self.line, self._reply = line, b""
        self.client, self.head, self.early_body, self.engine_socket = client, head, early_body, engine_socket
        self._uploads = []

    def close(self):
        with contextlib.suppress(OSError):
            self.client.shutdown(socket.SHUT_RDWR)
        # A thread that outlived the socket could read the next connection that gets its descriptor.
        for upload in self._uploads:
            upload.join(5)

    def peek(self):
        """Return the beginning of the request's body, which must exist."""
        return self.early_body or self.client.recv(1 << 16, socket.MSG_PEEK)

    def _send(self, body):
        engine = socket.socket(socket.AF_UNIX)
        # To an engine that is down, nothing is sent and nothing comes back.
        with contextlib.suppress(OSError):
            engine.connect(self.engine_socket)
            # One request to a connection, so that every request passes the rules.
            engine.sendall(re.sub(rb"(?im)^Connection:.*\r\n", b"", self.head) + b"Connection: close\r\n\r\n" + body)
        return engine

    def _forward(self):
        engine = self._send(self.early_body)
        self._uploads.append(threading.Thread(target=_pump, args=(self.client, engine), daemon=True))
        self._uploads[-1].start()
        return engine

    def relay(self, most=None):
        """Pass it on, and pass back the reply or only its first `most` bytes."""
        with self._forward() as engine:
            _pump(engine, self.client, most)
            with contextlib.suppress(OSError):
                engine.shutdown(socket.SHUT_RDWR)

    def perform(self):
        """Let the engine do it, and keep the reply to ourselves."""
        with self._forward() as engine, contextlib.suppress(OSError):
            while block := engine.recv(1 << 16):
                self._reply += block

    def deliver(self):
        """Pass back the reply that `perform` kept."""
        with contextlib.suppress(OSError):
            self.client.sendall(self._reply)

    def begin(self):
        """Pass it on, of an upload only half, and hang up on the engine without waiting for it."""
        body = self._whole_body()
        with self._send(body[: len(body) // 2] if self.line.startswith("PUT") else body):
            time.sleep(0.05)

    def await_hang_up(self, seconds):
        poll = select.poll()
        poll.register(self.client, select.POLLRDHUP)
        poll.poll(seconds * 1000)

    def _whole_body(self):
        body, length = bytearray(self.early_body), re.search(rb"(?i)Content-Length: (\d+)", self.head)

        def is_whole():
            if b"chunked" in self.head:
                return body.endswith(b"\r\n0\r\n\r\n")
            return len(body) >= int(length[1] if length else 0)

        while not is_whole() and (block := self.client.recv(1 << 16)):
            body += block
        return bytes(body)

    def answer(self, status, message="", **fields):
        """Reply in the engine's place."""
        self.answer_with({"message": message, **fields}, status)

    def answer_with(self, content, status=200):
        self._whole_body()
        body = json.dumps(content).encode()
        head = f"HTTP/1.1 {status} X\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n"
        self.client.sendall(f"{head}Connection: close\r\n\r\n".encode() + body)

    @property
    def caller(self):
        return struct.unpack("3i", self.client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]

    def kill_caller(self):
        os.kill(self.caller, signal.SIGKILL)


def _pump(source, sink, most=None):
    with contextlib.suppress(OSError):
        while most != 0 and (block := source.recv(min(most or 1 << 20, 1 << 20))):
            sink.sendall(block)
            most = most and most - len(block)


def refuse(message="refused by the test", status=500):
    return lambda call: call.answer(status, message)


def hang_up(call):
    """Close the connection without a reply."""


def kill_before(call):
    call.kill_caller()


def kill_after(call):
    call.perform()
    call.kill_caller()


@dataclass
class Rule:
    pattern: str
    fault: object
    skip: int
    times: float
    hits: list = field(default_factory=list)


class Proxy:
    def __init__(self):
        self._directory = tempfile.mkdtemp(prefix="lifeboat-proxy-")
        self.url = f"unix://{self._directory}/docker.sock"
        self.requests, self.rules = [], []
        self.engine_socket = os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock").removeprefix("unix://")
        self._server = socketserver.ThreadingUnixStreamServer(f"{self._directory}/docker.sock", self._handle)
        self._server.daemon_threads, self._server.block_on_close = True, False
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def on(self, pattern, fault, *, skip=0, times=1):
        """Add a fault for the requests that match `pattern`, in lines like "POST /containers/ID/start".

        The requests about the collection's helper container match only an empty pattern, or one that says "helper".
        """
        self.rules.append(Rule(pattern, fault, skip, times))
        return self.rules[-1]

    def hand_over(self, uid):
        """Give the socket to the user that a module runs as."""
        for path in (self._directory, f"{self._directory}/docker.sock"):
            os.chown(path, uid, -1)

    @property
    def changes(self):
        """Return the requests that change something for longer than a helper container lives."""
        return [line for line in self.requests if not re.match(f"GET|HEAD|.*(/exec|{HELPER})", line)]

    def _handle(self, client, _address, _server):
        received = b""
        while b"\r\n\r\n" not in received:
            if not (block := client.recv(1 << 16)):
                return
            received += block
        head, _, early_body = received.partition(b"\r\n\r\n")
        line = unquote(re.sub(r" /v[\d.]+/", " /", head.decode().partition(" HTTP/")[0]))
        self.requests.append(line)
        with contextlib.closing(Call(line, client, head + b"\r\n", early_body, self.engine_socket)) as call:
            self._fault_for(line)(call)

    def _fault_for(self, line):
        for rule in self.rules:
            is_meant = HELPER not in line or "helper" in rule.pattern or not rule.pattern
            if is_meant and re.search(rule.pattern, line) and len(rule.hits) < rule.times:
                rule.skip -= 1
                if rule.skip < 0:
                    rule.hits.append(time.monotonic())
                    return rule.fault
        return Call.relay

    def close(self):
        self._server.shutdown()
        self._server.server_close()
        shutil.rmtree(self._directory)
