"""Serves the stand-in CLI on the gateway's port: one JSON line in, JSON lines out, one request a connection."""

import contextlib
import json
import shlex
import socket
import socketserver
import threading
import time
import uuid

from docker.utils.socket import STDOUT, frames_iter
from support.standin.container import SUPERVISOR
from support.standin.driver import poll_all
from support.standin.records import NOT_FOUND, UNAVAILABLE, WRONG_STATE, Refusal
from support.standin.sessions import ENGINE_ERRORS
from support.standin.wire import pump


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, gateway, driver, request_class):
        super().__init__(("127.0.0.1", gateway.port), request_class)
        self.gateway = gateway
        self.driver = driver
        self.tunnels = {}
        self.connections = set()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()
        for connection in list(self.connections):
            _hang_up(connection)


class Request(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True
    # The program in a sandbox that reaches its workload, and the user that runs it.
    helper, helper_user = SUPERVISOR, "0"

    def handle(self):
        self.server.connections.add(self.connection)
        try:
            # A port check sends no JSON, and a caller may be killed at any moment.
            with contextlib.suppress(json.JSONDecodeError, OSError):
                self._answer(**json.loads(self.rfile.readline()))
        finally:
            self.server.connections.discard(self.connection)

    def _answer(self, call, workspace="default", **arguments):
        try:
            if (catalog := self.server.gateway.catalog_of(workspace)) is None:
                raise Refusal(f"workspace '{workspace}' not found", NOT_FOUND)
            self.records = catalog.records
            if hasattr(self, f"do_{call}"):
                getattr(self, f"do_{call}")(**arguments)
            else:
                self._reply(value=getattr(catalog, call)(**arguments))
        except Refusal as refusal:
            self._reply(error=str(refusal))

    def _reply(self, **fields):
        self.wfile.write(json.dumps(fields).encode() + b"\n")

    def do_health(self):
        self._reply(version=self.server.gateway.version)

    def do_poll(self):
        """Serve support.quick_clock. The real gateway has no such call."""
        poll_all()
        self._reply()

    def do_list(self, limit, offset):
        self._reply(rows=[record.row() for record in self.records.all()][offset : offset + limit])

    def do_phase(self, name):
        record = self.records.find(name)
        self._reply(phase=record and record.phase)

    def do_await_ready(self, name, seconds):
        self._await_phase(self.records.require(name), "Ready", seconds)

    def do_stop(self, name, seconds):
        record = self.records.require(name)
        self.server.driver.stop(record)
        self._await_phase(record, "Stopped", seconds)

    def do_start(self, name, seconds):
        record = self.records.require(name)
        self.server.driver.start(record)
        self._await_phase(record, "Ready", seconds)

    def do_exec(self, name, command, stdin, seconds):
        record = self.records.require(name)
        if record.phase != "Ready":
            raise Refusal(f"sandbox '{name}' is not ready (phase: {record.phase}); wait for it to reach Ready state")
        session = self._await_session(record)
        deadline = time.monotonic() + (seconds or 86400)
        variables = [f"{key}={value}" for key, value in session.variables.items()]
        with self._inside(session, "--exec", shlex.join(command), *variables) as (exec_id, channel):
            # Like the real gateway, give up on a slow command without ending it.
            timer = threading.Timer(deadline - time.monotonic(), _hang_up, [channel])
            timer.daemon = True
            timer.start()
            try:
                threading.Thread(target=_feed, args=[channel, stdin.encode("latin-1")], daemon=True).start()
                for stream, data in frames_iter(channel, tty=False):
                    self._reply(descriptor=stream, data=data.decode("latin-1"))
            finally:
                timer.cancel()
            status = self._await_exit(exec_id, deadline)
        if status == 137 and session.ended.wait(1):
            raise Refusal("exec relay closed before the command reported an exit status", UNAVAILABLE)
        self._reply(status=status)

    def do_open_tunnel(self, name):
        record = self.records.require(name)
        if record.phase != "Ready":
            raise Refusal("sandbox is not ready", WRONG_STATE)
        token = str(uuid.uuid4())
        self.server.tunnels[token] = self._await_session(record)
        self._reply(token=token, sandbox_id=record.id)

    def do_keep_tunnel(self, token):
        session = self.server.tunnels.get(token)
        if not session or session.ended.is_set():
            raise Refusal("supervisor session disconnected", UNAVAILABLE)
        self._reply()

    def do_relay(self, token, port):
        """Reply, then relay the connection to that port in the sandbox."""
        self.do_keep_tunnel(token)
        with contextlib.suppress(Refusal), self._inside(self.server.tunnels[token], "--connect", port) as (_, channel):
            threading.Thread(target=pump, args=[self.connection, channel], daemon=True).start()
            for stream, data in frames_iter(channel, tty=False):
                if stream == STDOUT:
                    self.wfile.write(data)

    def _await_phase(self, record, target, seconds):
        with self.records.changed:
            if not self.records.changed.wait_for(lambda: record.phase in (target, "Error"), seconds):
                raise Refusal(f"timed out after {seconds}s waiting for sandbox to reach {target}")
            if record.phase == "Error":
                raise Refusal(record.failure or "sandbox entered Error")
        self._reply()

    def _await_session(self, record):
        with self.records.changed:
            session = self.records.changed.wait_for(lambda: self.server.driver.sessions.of(record.id), 15)
        if not session:
            raise Refusal("supervisor relay failed: supervisor session not connected", UNAVAILABLE)
        return session

    def _await_exit(self, exec_id, deadline):
        while time.monotonic() < deadline:
            try:
                state = self.server.gateway.client.exec_inspect(exec_id)
            except ENGINE_ERRORS:
                return 137
            if not state["Running"]:
                return state["ExitCode"]
            time.sleep(0.01)
        return 124

    @contextlib.contextmanager
    def _inside(self, session, *arguments):
        """Run the supervisor's helper in the session's container; gives the exec's ID and its socket."""
        client = self.server.gateway.client
        try:
            command = [self.helper, *arguments]
            exec_id = client.exec_create(session.container_id, command, stdin=True, user=self.helper_user)["Id"]
            stream = client.exec_start(exec_id, socket=True)
        except ENGINE_ERRORS as error:
            raise Refusal("supervisor relay failed: supervisor session disconnected", UNAVAILABLE) from error
        # The SDK hands over a file around the socket, and only the socket can be half closed.
        channel = getattr(stream, "_sock", stream)
        try:
            channel.settimeout(None)
            channel.sendall(b"\n")
            yield exec_id, channel
        finally:
            _hang_up(channel)
            stream._response.close()


def _feed(channel, data):
    with contextlib.suppress(OSError):
        channel.sendall(data)
        channel.shutdown(socket.SHUT_WR)


def _hang_up(connection):
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
