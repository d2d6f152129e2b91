"""Opens an OpenShell gateway for tests: the real one if LIFEBOAT_LIVE_OPENSHELL names its binaries, else a stand-in."""

import os

from support.containers.images import live_binaries
from support.openshell.gateway_base import FINAL, HEALING, Gateway, Sandbox, error_is_final_in
from support.openshell.live_gateway import LiveGateway, version_of
from support.standin.gateway import StandInGateway

__all__ = ["FINAL", "HEALING", "Gateway", "Sandbox", "can_behave_as", "default_version", "open_gateway"]


def default_version() -> str:
    binaries = live_binaries()
    return version_of(binaries) if binaries else os.environ.get("LIFEBOAT_STANDIN_VERSION") or HEALING


def can_behave_as(version) -> bool:
    """Return whether that version can be tested: the stand-in imitates both generations, real binaries one."""
    return not live_binaries() or error_is_final_in(version) == error_is_final_in(default_version())


def open_gateway(client, directory, version=None) -> Gateway:
    """Start a gateway whose files are all under `directory`. Close it, or use it as a context manager."""
    version = version or default_version()
    if not can_behave_as(version):
        raise ValueError(f"the real OpenShell {default_version()} does not behave as {version}")
    binaries = live_binaries()
    gateway = LiveGateway(client, directory, binaries) if binaries else StandInGateway(client, directory, version)
    try:
        gateway.start()
    except BaseException:
        gateway.close()
        raise
    return gateway
