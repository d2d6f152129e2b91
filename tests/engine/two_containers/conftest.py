import contextlib
import re

import pytest
from support import collection
from support.standin.two_containers.gateway import StandInGateway


@pytest.fixture
def open_gateway(client, tmp_path_factory):
    """Open stand-in gateways of OpenShell 0.1 for this test alone."""
    with contextlib.ExitStack() as cleanup:

        def open_one(*version, **options):
            engine = options.pop("client", client)
            opened = cleanup.enter_context(
                StandInGateway(engine, tmp_path_factory.mktemp("gateway"), *version, **options)
            )
            opened.start()
            return opened

        yield open_one


@pytest.fixture
def gateway(request, open_gateway):
    """Give a gateway of the latest release, or of the one that the test is parametrized with."""
    return open_gateway(*filter(None, [getattr(request, "param", None)]))


@pytest.fixture
def lifeboat(gateway, name, store):
    """Give a caller that is told no gateway and no workspace."""
    caller = collection.for_gateway(gateway, store)
    del caller.options["gateway"]
    caller.options.update(name=name, health={"settle": 0})
    return caller


@pytest.fixture
def sandbox(gateway, name, todays_image):
    return gateway.create(name, todays_image)


@pytest.fixture
def only_through_the_gateway(proxy):
    """Fail the test if the collection creates, starts, renames or removes any container but its own helper."""
    yield
    acts = (line for line in proxy.requests if re.match(r"DELETE |POST .*/(create|start|restart|rename)\b", line))
    assert [line for line in acts if "/containers/" in line and "helper" not in line] == []
