import math
import os
import shutil

import pytest

pytest.register_assert_rewrite(
    "support.collection", "support.containers.plain", "support.scenes", "support.storage.backups", "support.crash.case"
)
pytest_plugins = [
    "support.privileges",
    "support.fixtures",
    "support.sweeps",
    "support.crash.stage",
    "support.containers.redis",
]

from support import collection, unpacked  # noqa: E402
from support.containers.images import build_image, live_binaries  # noqa: E402
from support.containers.plain import Box  # noqa: E402
from support.containers.proxy import HELPER, Proxy, refuse  # noqa: E402
from support.hosts.accounts import temporary_user  # noqa: E402
from support.openshell.scripted import Scripted  # noqa: E402


def pytest_configure(config):
    config.addinivalue_line("markers", "packed: Ansible packs the modules as it does for users")


@pytest.fixture(autouse=True)
def _unpacked_modules(request, monkeypatch):
    """Have playbooks run the modules from the checkout, unless packing matters or another user could not read it."""
    if not (request.node.get_closest_marker("packed") or "account" in request.fixturenames or live_binaries()):
        monkeypatch.setenv("ANSIBLE_COLLECTIONS_PATH", str(unpacked.collections_path()))


@pytest.fixture
def name():
    """Yield a sandbox name that no other test uses."""
    name = f"lb-{os.urandom(4).hex()}"
    yield name
    collection.forget(name)


@pytest.fixture(scope="session")
def plain_image(client, image_tag):
    build_image(client, tag := image_tag("plain"))
    return tag


@pytest.fixture
def box(name, plain_image):
    box = Box(name, plain_image)
    yield box
    box.remove()


@pytest.fixture(scope="module")
def account():
    with temporary_user() as account:
        yield account


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def lifeboat(name, store, tmp_path):
    return collection.Lifeboat(name=name, store=store, timeout=5, nemoclaw_dir=tmp_path / "no-nemoclaw")


@pytest.fixture
def proxy(client, lifeboat):
    """Send the calls of `lifeboat` through a proxy."""
    proxy = Proxy()
    lifeboat.options["docker_host"] = proxy.url
    yield proxy
    proxy.close()


@pytest.fixture
def archive_only(lifeboat, proxy):
    """Leave `lifeboat` no direct view of any files: it cannot read the engine's, and the engine starts no helper."""
    lifeboat.preload = ["support.preloads.no_sys_admin"]
    proxy.on(f"POST /containers/create.*{HELPER}", refuse("forbidden by a plugin", 403), times=math.inf)


@pytest.fixture
def sandbox(gateway, agent_image, name):
    """Make a NemoClaw sandbox. In a test that is marked `august` it is a keepalive, with no agent yet."""
    yield gateway.create_sandbox(name, agent_image)
    gateway.delete_sandbox(name)


@pytest.fixture
def running(gateway, agent_image, name):
    """Make a sandbox whose own command starts its agent, even in a test that is marked `august`."""
    yield gateway.create_sandbox(name, agent_image, started=True)
    gateway.delete_sandbox(name)


@pytest.fixture
def volume(client, name):
    yield client.create_volume(name)["Name"]
    client.remove_volume(name)


@pytest.fixture
def aimed_at(gateway):
    """Return the gateway of `nemo` and `cli`. A module of tests can override this."""
    return gateway


@pytest.fixture
def nemo(aimed_at, name, store):
    """Yield a caller of the collection that is aimed at `sandbox`."""
    lifeboat = collection.for_gateway(aimed_at, store)
    lifeboat.options["name"] = name
    yield lifeboat
    shutil.rmtree(aimed_at.nemoclaw_dir / "source", ignore_errors=True)


@pytest.fixture
def cli(aimed_at, nemo, tmp_path):
    """Send the calls of `nemo` through a script."""
    scripted = Scripted(aimed_at, tmp_path)
    nemo.options["openshell"] = scripted.path
    return scripted


@pytest.fixture
def error_heals(gateway):
    if gateway.error_is_final:
        pytest.skip("needs an OpenShell on which the phase Error heals")
