import os
import shutil
import tempfile
from pathlib import Path

import pytest
from support.containers.podman import Podman, PodmanBox


@pytest.fixture(scope="session")
def podman():
    program = shutil.which(os.environ.get("LIFEBOAT_TEST_PODMAN", "podman"))
    if not program:
        pytest.fail("these tests need Podman, with netavark and catatonit", pytrace=False)
    directory = Path(tempfile.mkdtemp(prefix="lifeboat-podman-", dir="/var/tmp"))
    try:
        with Podman(program, directory).serving() as serving:
            yield serving
    finally:
        # A container's monitor may still be cleaning up.
        shutil.rmtree(directory, ignore_errors=True)


@pytest.fixture
def box(podman, name, lifeboat, monkeypatch):
    """Aim `lifeboat`, and the `docker` command, at Podman."""
    monkeypatch.setenv("DOCKER_HOST", podman.url)
    lifeboat.options["docker_host"] = podman.url
    box = PodmanBox(name, podman)
    yield box
    box.remove()
