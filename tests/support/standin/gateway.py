"""A stand-in for OpenShell: a gateway in threads of the test process, with its own CLI and supervisor."""

import contextlib
import shutil
import sys
import threading
from pathlib import Path

from support.openshell.gateway_base import HEALING, Gateway, ServerCommand, error_is_final_in
from support.standin import resident
from support.standin.catalog import Catalog
from support.standin.driver import Driver
from support.standin.process import Switch
from support.standin.records import Records
from support.standin.server import Request, Server

_SOURCES = Path(__file__).resolve().parent
_LAUNCHER = """\
import os, sys
sys.path.append({tests!r})
from support.standin.{module} import main
status = main(sys.argv[1:])
sys.stdout.flush()
# An orderly end would be a fifth of the cost.
os._exit(status or 0)
"""


def install_program(path, module):
    """Write a program that runs the `main` of one of the stand-in's modules."""
    path.parent.mkdir(parents=True, exist_ok=True)
    python = Path(sys.executable).resolve()
    head = f"#!{python} -SI\n"
    if path.name == "openshell":
        (named_python := path.parent / ".python/openshell").parent.mkdir()
        named_python.symlink_to(python)
        head = resident.preamble(module, python, named_python)
    path.write_text(head + _LAUNCHER.format(tests=str(_SOURCES.parents[1]), module=module))
    path.chmod(0o755)


class StandInGateway(Gateway):
    live = False
    # For how many seconds a deleted sandbox stays listed, as Deleting. On the real 0.0.111 that can be a moment.
    record_lingers = 0

    def __init__(self, client, directory, version=HEALING):
        super().__init__(client, directory)
        self.error_is_final = error_is_final_in(version)
        # Where OpenShell keeps it by default.
        self.database = self.directory / "state/openshell/gateway/openshell.db"
        self._records = Records(self.error_is_final, self.database)
        self._turning = threading.Lock()
        self._driver = self._server = None
        self.cli = str(self.directory / "bin" / "openshell")
        self.supervisor = self.directory / "libexec" / "openshell-sandbox"
        self.version = version
        self._install()
        self._switch = Switch(self.namespace, self.start, self._stop_serving)
        server = str(self.directory / "bin" / "openshell-gateway")
        self.server_command = ServerCommand([server, self.namespace], self.environment())
        client.create_network(self.namespace, attachable=True, labels={"openshell.ai/managed-by": "openshell"})

    @property
    def version(self):
        """What the CLI and the gateway claim to be. Setting it does not change how they behave."""
        return (self.directory / "version").read_text()

    @version.setter
    def version(self, version):
        (self.directory / "version").write_text(version)

    def reconcile(self):
        """Do now what the gateway does once a minute."""
        self._driver.reconcile()

    def start(self):
        with self._turning:
            if self._server:
                raise OSError("Address already in use (os error 98)")
            self._driver = Driver(self.client, self._records, self.namespace)
            self._server = Server(self, self._driver, Request)

    def catalog_of(self, workspace):
        return Catalog(self, self._records, self._driver) if workspace == "default" else None

    def close(self):
        super().close()
        self._switch.close()

    @property
    def listener(self):
        """The socket on its port, for a test that wants another process to hold it too."""
        return self._server.socket

    def _install(self):
        programs = {"cli": "bin/openshell", "process": "bin/openshell-gateway", "tunnel": "libexec/tunnel"}
        for module, place in programs.items():
            install_program(self.directory / place, module)
        (self.directory / "libexec" / "ssh").symlink_to(Path(sys.executable).resolve())
        script = (_SOURCES / "openshell-sandbox").read_text()
        if self.error_is_final:
            script = script.replace("has_main_process=false", "has_main_process=true")
            (self.directory / "error-is-final").touch()
        self.supervisor.write_text(script)
        self.supervisor.chmod(0o755)

    def _halt(self, clean):
        if not self._servers():
            self._stop_serving(clean)
        super()._halt(clean)
        self._switch.await_idle()

    def _stop_serving(self, clean):
        with self._turning:
            if self._server:
                self._server.close()
                self._driver.close(clean)
            self._driver = self._server = None

    def _forget(self, name):
        if record := self._records.find(name):
            self._records.delete(record.id)
            shutil.rmtree(self.token_path(record.id).parent, ignore_errors=True)

    def _record(self, name):
        record = self._records.find(name)
        return record.row() if record else None

    @contextlib.contextmanager
    def _following(self, name, history):
        def observe(changed, phase):
            if changed == name:
                history.note(phase)

        self._records.observers.append(observe)
        try:
            yield
        finally:
            self._records.observers.remove(observe)
