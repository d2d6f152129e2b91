"""Keeps a test process's worlds, and the rehearsals that all processes share."""

import contextlib
import fcntl
import json
import os
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from support.collection import JOURNALS
from support.containers.private_engine import PrivateEngine
from support.crash import case
from support.crash.openshell_worlds import NemoClawWorld, OpenShellWorld
from support.crash.points import Point
from support.crash.watch import Watch
from support.crash.worlds import LargeWorld, PlainWorld
from support.fixtures import image_tags
from support.openshell.gateways import FINAL, HEALING, open_gateway


def pytest_addoption(parser):
    parser.addoption("--point", default="", help="in the crash matrix, only the acts whose name this matches")


class Stage:
    def __init__(self, client, directory, shared):
        self._client, self._directory, self._shared = client, directory, shared
        self._worlds, self._engine, self._cleanup = {}, None, contextlib.ExitStack()

    def points(self, kind, scenario):
        with open(self._shared / f"rehearsal-{kind}-{scenario}.json", "a+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if not os.fstat(file.fileno()).st_size:
                with self.world(kind) as (world, watch):
                    json.dump(case.rehearse(world, watch, scenario), file)
            file.seek(0)
            return [Point(*point) for point in json.load(file)]

    @contextlib.contextmanager
    def world(self, kind, *, own_engine=False):
        if own_engine and not self._engine:
            # Behind a proxy, the layers of the containerd store cannot be found in an engine's own mount namespace.
            self._engine = self._cleanup.enter_context(contextlib.closing(PrivateEngine("--storage-driver=overlay2")))
        with mock.patch.dict(os.environ, {"DOCKER_HOST": self._engine.url} if own_engine else {}):
            if (kind, own_engine) not in self._worlds:
                self._worlds[kind, own_engine] = self._open(kind, self._engine if own_engine else None)
            yield self._worlds[kind, own_engine]

    def _open(self, kind, engine):
        client, directory = engine.client if engine else self._client, Path(tempfile.mkdtemp(dir=self._directory))
        arguments = client, f"lb-{os.urandom(4).hex()}", directory, self._cleanup.enter_context(image_tags(client))
        if kind == "large":
            world = LargeWorld(*arguments)
        elif kind in ("plain", "networked"):
            world = PlainWorld(*arguments, networks=2 if kind == "networked" else 0)
        else:
            gateway = self._cleanup.enter_context(
                open_gateway(client, directory, FINAL if kind == "final" else HEALING)
            )
            world = (NemoClawWorld if kind == "nemoclaw" else OpenShellWorld)(*arguments, gateway)
        world.engine = engine
        self._cleanup.callback(world.close)
        return world, self._cleanup.enter_context(contextlib.closing(Watch(world)))

    def close(self):
        self._cleanup.close()


@pytest.fixture(scope="session")
def stage(client, tmp_path_factory):
    # On a new machine the first rehearsal would make it, an act that no later run repeats.
    for directory in (JOURNALS.parent, JOURNALS):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    with contextlib.closing(Stage(client, tmp_path_factory.mktemp("stage"), shared)) as opened:
        yield opened
