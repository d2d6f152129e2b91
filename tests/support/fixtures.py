"""Fixtures for tests that need a container engine."""

import contextlib
import os

import docker
import docker.errors
import pytest
from support.collection import forget
from support.containers.images import sandbox_image
from support.openshell.gateway_base import error_is_final_in
from support.openshell.gateways import FINAL, HEALING, can_behave_as, default_version, open_gateway


def pytest_configure(config):
    config.addinivalue_line("markers", "august: its sandboxes have the shape that NemoClaw gave them in August 2026")


@pytest.fixture(scope="session")
def client():
    """Connect to the engine that the environment names. Fail without one, since a skip would look like success."""
    try:
        # Planting or removing 150,000 files can take minutes beside other tests.
        api = docker.APIClient(version="auto", timeout=600, **docker.utils.kwargs_from_env())
    except docker.errors.DockerException as error:
        pytest.fail(f"these tests need a Docker engine (see DOCKER_HOST): {error}", pytrace=False)
    with api:
        yield api


@contextlib.contextmanager
def image_tags(client):
    """Make tags that no other process uses; their images, and containers left on them, are removed at the end."""
    tags = []

    def new_tag(purpose):
        tags.append(f"lifeboat-test-{purpose}:{os.urandom(4).hex()}")
        return tags[-1]

    try:
        yield new_tag
    finally:
        for tag in tags:
            for container in client.containers(all=True, filters={"label": f"lifeboat.test={tag}"}):
                with contextlib.suppress(docker.errors.NotFound):
                    client.remove_container(container["Id"], force=True, v=True)
            with contextlib.suppress(docker.errors.NotFound):
                client.remove_image(tag, force=True)


@pytest.fixture(scope="session")
def image_tag(client):
    with image_tags(client) as new_tag:
        yield new_tag


@pytest.fixture(scope="session")
def todays_image(client, image_tag):
    return sandbox_image(client, image_tag("agent"))


@pytest.fixture(scope="session")
def august_image(client, image_tag):
    return sandbox_image(client, image_tag("august"), august=True)


@pytest.fixture
def agent_image(request):
    """Give the image of today's NemoClaw, or of August's to a test that is marked `august`."""
    return request.getfixturevalue("august_image" if request.node.get_closest_marker("august") else "todays_image")


def skip_unless_available(version):
    if not can_behave_as(version):
        pytest.skip(f"needs an OpenShell that behaves as {version}, and the real one is {default_version()}")


@pytest.fixture(scope="session")
def gateway(client, tmp_path_factory):
    with open_gateway(client, tmp_path_factory.mktemp("gateway")) as opened:
        yield opened


@pytest.fixture
def new_sandbox(agent_image):
    """Create sandboxes on a gateway that outlives the test, with `create_sandbox`'s options, and deletes them."""
    with contextlib.ExitStack() as cleanup:

        def create(gateway, **options):
            name = f"new-{os.urandom(4).hex()}"
            cleanup.callback(forget, name)
            cleanup.callback(gateway.delete_sandbox, name)
            return gateway.create_sandbox(name, agent_image, **options)

        yield create


@pytest.fixture
def new_gateway(client, tmp_path_factory):
    """Open gateways for this test alone. A new one's first reconcile is a minute away, and it may be taken down."""
    with contextlib.ExitStack() as cleanup:

        def open_one(version=None):
            skip_unless_available(version or default_version())
            return cleanup.enter_context(open_gateway(client, tmp_path_factory.mktemp("gateway"), version))

        yield open_one


def _gateway_like(version, request, client, tmp_path_factory):
    skip_unless_available(version)
    if error_is_final_in(version) == error_is_final_in(default_version()):
        yield request.getfixturevalue("gateway")
    else:
        with open_gateway(client, tmp_path_factory.mktemp("gateway"), version) as opened:
            yield opened


@pytest.fixture(scope="session")
def healing_gateway(request, client, tmp_path_factory):
    """Yield a gateway on which Error heals, as up to 0.0.110."""
    yield from _gateway_like(HEALING, request, client, tmp_path_factory)


@pytest.fixture(scope="session")
def final_gateway(request, client, tmp_path_factory):
    """Yield a gateway on which Error is final, as from 0.0.111."""
    yield from _gateway_like(FINAL, request, client, tmp_path_factory)
