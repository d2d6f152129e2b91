import contextlib
import tempfile
from pathlib import Path

import pytest
from support.containers.images import live_binaries
from support.machine.image import image_of, native_architecture
from support.machine.machines import Quick
from support.machine.site import Site
from support.machine.workloads import Agent, Plain, install_programs


@contextlib.contextmanager
def short_directory():
    """Yield a directory on a real disk whose path leaves room for the names of sockets."""
    with tempfile.TemporaryDirectory(prefix="lifeboat-machine-", dir="/var/tmp") as directory:
        yield Path(directory)


@pytest.fixture
def directory():
    with short_directory() as made:
        yield made


@pytest.fixture(scope="session")
def delivered():
    """Yield a machine that is off, with a sandbox and a plain container on it and no watch."""
    assert live_binaries(), "set LIFEBOAT_LIVE_OPENSHELL to a directory of OpenShell's programs and its user unit"
    with short_directory() as directory, Quick(image_of(native_architecture()), directory) as machine:
        install_programs(machine, live_binaries())
        machine.boot()
        for workload in (Plain(machine), Agent(machine)):
            workload.create()
            workload.write()
        machine.power_off()
        yield machine


@pytest.fixture
def site(delivered, directory):
    """Yield a copy of that machine, on which both workloads answer."""
    with Quick(delivered.image, directory, like=delivered) as machine:
        machine.boot()
        site = Site(machine, Plain, Agent)
        site.play("recover")
        yield site


@pytest.fixture
def watched(site):
    site.install_watch()
    return site


@pytest.fixture
def times(request):
    return request.config.option.times
