"""A stand-in for OpenShell 0.1, which really runs two containers a sandbox. It follows upstream's source."""

import contextlib
import shutil
import sys
import threading
from pathlib import Path

from support.openshell.two_containers import LATEST, TwoContainerGateway
from support.standin.gateway import install_program
from support.standin.server import Server
from support.standin.two_containers.compute import Compute
from support.standin.two_containers.driver import Driver
from support.standin.two_containers.records import Workspace
from support.standin.two_containers.server import Catalog, Request


class StandInGateway(TwoContainerGateway):
    live = False
    # The gateway's settings `persist_workspace` and `allow_driver_config`.
    persists_workspace = allows_driver_config = False
    # While this is set, it does not look at the containers.
    is_blind = False

    def __init__(self, client, directory, version=LATEST, *, is_podman=False):
        super().__init__(client, directory)
        self.version, self.is_podman = version, is_podman
        self.cli = str(self.directory / "bin/openshell")
        self.driver = Driver(self)
        # How often each workload has been started, and the generation of each sandbox's last explicit start.
        self.runs, self.start_generations = {}, {}
        self._changed = threading.Condition()
        self._workspaces, self._compute, self._server = {}, None, None
        self.add_workspace("default")
        (self.directory / "version").write_text(version)
        install_program(Path(self.cli), "two_containers.cli")
        install_program(self.directory / "libexec/tunnel", "tunnel")
        (self.directory / "libexec/ssh").symlink_to(Path(sys.executable).resolve())

    def add_workspace(self, name):
        self._workspaces.setdefault(name, Workspace(name, self._changed))

    def catalog_of(self, workspace):
        return Catalog(self, self._workspaces[workspace], self._compute) if workspace in self._workspaces else None

    def records(self):
        return [record for workspace in list(self._workspaces.values()) for record in workspace.all()]

    def update(self, record, **fields):
        with self._changed:
            vars(record).update(fields, version=record.version + 1)
            self._changed.notify_all()

    def force(self, sandbox, **fields):
        """Put a record into a state that takes a crash, a timeout or another driver to reach."""
        self.update(self._workspaces[sandbox.workspace].require(sandbox.name), **fields)

    def forget(self, record):
        self._workspaces[record.workspace].by_name.pop(record.name, None)
        self.driver.delete(record)

    def record(self, name, workspace="default"):
        found = self._workspaces[workspace].find(name)
        return found and found.row()

    def start(self):
        self._compute = Compute(self)
        self._server = Server(self, self._compute, Request)

    def halt(self, clean):
        if self._server:
            self._server.close()
            self._compute.close(clean)
        self._compute = self._server = None

    @contextlib.contextmanager
    def down(self, clean=False):
        self.halt(clean)
        try:
            yield
        finally:
            self.start()

    def remove_all(self):
        self._stop_forwards()
        for record in self.records():
            with record.lifecycle:
                self.forget(record)

    def close(self):
        self.halt(clean=False)
        self.remove_all()

    def register_with(self, other):
        """Make this gateway known to the CLI of another one's user, who then has both."""
        shutil.copytree(self._config / "gateways" / self.name, other._config / "gateways" / self.name)
        self.state_home = other.state_home
