"""A stand-in for OpenShell 0.0.106: a gateway in threads of the test process, with its own CLI and supervisor."""

import contextlib
import hashlib
import shutil
import sys
import uuid
from pathlib import Path

from support.gateway_base import Gateway
from support.standin.container import create_container, write_token
from support.standin.driver import Driver
from support.standin.records import Record, Records
from support.standin.server import Server

_SOURCES = Path(__file__).resolve().parent
_LAUNCHER = """\
#!{python} -SI
import sys
sys.path.append({tests!r})
from support.standin.{module} import main
sys.exit(main(sys.argv[1:]))
"""


class StandInGateway(Gateway):
    live = False

    def __init__(self, client, folder):
        super().__init__(client, folder)
        self._records = Records()
        self._driver = self._server = None
        self.cli = str(self.folder / "bin" / "openshell")
        self.supervisor = self.folder / "libexec" / "openshell-sandbox"
        self.version = "0.0.106"
        self._install()
        client.create_network(self.namespace, attachable=True, labels={"openshell.ai/managed-by": "openshell"})

    @property
    def version(self):
        """What the CLI and the gateway claim to be. They behave as 0.0.106 whatever it is."""
        return (self.folder / "version").read_text()

    @version.setter
    def version(self, version):
        (self.folder / "version").write_text(version)

    def reconcile(self):
        """Do now what the gateway does once a minute."""
        self._driver.reconcile()

    def start(self):
        self._driver = Driver(self.client, self._records, self.namespace)
        self._server = Server(self, self._records, self._driver)

    def _install(self):
        python = Path(sys.executable).resolve()
        for module, path in (("cli", Path(self.cli)), ("tunnel", self.folder / "libexec" / "tunnel")):
            path.parent.mkdir(exist_ok=True)
            path.write_text(_LAUNCHER.format(python=python, tests=str(_SOURCES.parents[1]), module=module))
            path.chmod(0o755)
        (self.folder / "libexec" / "ssh").symlink_to(python)
        shutil.copyfile(_SOURCES / "openshell-sandbox", self.supervisor)
        self.supervisor.chmod(0o755)

    def _kill(self):
        for part in (self._server, self._driver):
            if part:
                part.close()
        self._driver = self._server = None

    def _create(self, name, image):
        if len(name) > 19 or self._records.find(name):
            raise AssertionError(f"OpenShell refuses the name {name}: it must be new, and at most 19 characters")
        sandbox_id = str(uuid.uuid4())
        self._records.add(Record(sandbox_id, name, hashlib.sha256(write_token(self, sandbox_id)).hexdigest()))
        self.client.start(create_container(self, name, sandbox_id, image))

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
