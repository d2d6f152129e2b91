"""Fixtures for tests that need a container engine."""

import contextlib
import os

import docker
import docker.errors
import pytest
from support.gateways import open_gateway
from support.images import sandbox_image


@pytest.fixture(scope="session")
def client():
    """The engine that the environment names. Without one the tests fail: a skip would pass for success."""
    try:
        api = docker.APIClient(version="auto", **docker.utils.kwargs_from_env())
    except docker.errors.DockerException as error:
        pytest.fail(f"these tests need a Docker engine (see DOCKER_HOST): {error}", pytrace=False)
    with api:
        yield api


@pytest.fixture(scope="session")
def image_tag(client):
    """Makes tags that no other process uses; their images, and containers left on them, are removed at the end."""
    tags = []

    def new_tag(purpose):
        tags.append(f"lifeboat-test-{purpose}:{os.urandom(4).hex()}")
        return tags[-1]

    yield new_tag
    for tag in tags:
        for container in client.containers(all=True, filters={"label": f"lifeboat.test={tag}"}):
            with contextlib.suppress(docker.errors.NotFound):
                client.remove_container(container["Id"], force=True, v=True)
        with contextlib.suppress(docker.errors.NotFound):
            client.remove_image(tag, force=True)


@pytest.fixture(scope="session")
def agent_image(client, image_tag):
    return sandbox_image(client, image_tag("agent"))


@pytest.fixture(scope="session")
def gateway(client, tmp_path_factory):
    with open_gateway(client, tmp_path_factory.mktemp("gateway")) as opened:
        yield opened
