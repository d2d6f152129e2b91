"""Opens an OpenShell gateway for tests: the real one if LIFEBOAT_LIVE_OPENSHELL names its binaries, else a stand-in."""

from support.gateway_base import Gateway, Sandbox
from support.images import live_binaries
from support.live_gateway import LiveGateway
from support.standin.gateway import StandInGateway

__all__ = ["Gateway", "Sandbox", "open_gateway"]


def open_gateway(client, folder) -> Gateway:
    """A running gateway whose files are all under `folder`. Close it, or use it as a context manager."""
    binaries = live_binaries()
    gateway = LiveGateway(client, folder, binaries) if binaries else StandInGateway(client, folder)
    try:
        gateway.start()
    except BaseException:
        gateway.close()
        raise
    return gateway
