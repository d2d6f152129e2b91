"""A stand-in for `nemoclaw NAME rebuild --yes`, in the test process. It refuses what upstream's source refuses."""

import hashlib
import shutil
import socket
import sys
import threading
from unittest import mock

from support.containers.plain import inspect
from support.openshell.gateway_base import NEMOCLAW_RELEASE
from support.scenes import install_nemoclaw
from support.waiting import wait_until

_LAUNCHER = """\
#!{python} -SI
import os, socket, sys
with socket.socket(socket.AF_UNIX) as test:
    test.connect("\\0{address}")
    test.sendall(" ".join([str(os.getppid()), *sys.argv[1:]]).encode())
    said = test.recv(4096).decode()
print(said)
sys.exit(said != "rebuilt")
"""


class StandInNemoClaw:
    """`after_deletion` and `after_creation` let a test step in. The first can return a complaint, which ends it."""

    def __init__(self, sandbox, image, directory, release=NEMOCLAW_RELEASE):
        self.sandbox, self._image, self._state, self.calls = sandbox, image, None, []
        self.after_deletion = self.after_creation = lambda: None
        gateway, address = sandbox.gateway, f"nemoclaw-{sandbox.id}"
        install_nemoclaw(gateway.nemoclaw_dir, {".version": release})
        gateway.update_row(sandbox.name, workload={"schemaVersion": 1, "kind": "managed-image"})
        self.program = directory / "nemoclaw"
        self.program.write_text(_LAUNCHER.format(python=sys.executable, address=address))
        self.program.chmod(0o755)
        self._listener = socket.create_server(f"\0{address}", family=socket.AF_UNIX)
        threading.Thread(target=self._serve, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        shutil.rmtree(self.sandbox.gateway.nemoclaw_dir / "source", ignore_errors=True)

    def _serve(self):
        while True:
            try:
                caller, _address = self._listener.accept()
            except OSError:
                return
            with caller:
                parent, _, call = caller.recv(4096).decode().partition(" ")
                self.parent_of_caller = int(parent)
                self.calls.append(call)
                caller.sendall((self._objection() or self._rebuild()).encode())

    def _objection(self):
        sandbox, gateway = self.sandbox, self.sandbox.gateway
        lock = f"mcp-lifecycle-locks/{hashlib.sha256(sandbox.name.encode()).hexdigest()}.lock"
        if self.calls[-1] != f"{sandbox.name} rebuild --yes":
            return "unknown command"
        if any(gateway.nemoclaw_dir.rglob(lock)):
            return "timed out waiting for the lock"
        if gateway.phase(sandbox.name) is None:
            # Only its own interrupted rebuild has kept the policy.
            return None if self._state else "cannot rebuild an absent sandbox"
        return "cannot back up a running container" if inspect(*sandbox.containers())["State"]["Running"] else None

    def _rebuild(self):
        gateway, name, port = self.sandbox.gateway, self.sandbox.name, self.sandbox.port
        if self._state is None:
            self._state = b"".join(gateway.client.get_archive(*self.sandbox.containers(), "/sandbox")[0])
            gateway.run("sandbox", "delete", name)
            wait_until(lambda: gateway.phase(name) is None, "the deletion")
            if complaint := self.after_deletion():
                return complaint
        with mock.patch("support.openshell.gateway_base.free_port", return_value=port):
            self.sandbox = gateway.create_sandbox(name, self._image)
        gateway.client.put_archive(*self.sandbox.containers(), "/", self._state)
        self.after_creation()
        return "rebuilt"
