"""Find which of a container's MAC addresses the user chose.

Docker shows chosen and generated ones alike, or not at all.
"""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path

from ..core.errors import Failure
from .client import PER_NETWORK_SETTINGS, Engine
from .container import Container

_LAST_WITH_CONFIG_FIELD = "1.51"


def chosen(engine: Engine, container: Container) -> dict[str, str | None]:
    """Return the chosen MAC address for each network.

    None stands for an address that cannot be seen. One that may have been chosen counts as chosen.
    """
    if engine.clones_mac_addresses or engine.api_version < PER_NETWORK_SETTINGS or not container.has_run:
        return {}
    stored = _from_config_file(engine, container)
    return _from_inspect_reply(engine, container) if stored is None else stored


def _from_config_file(engine: Engine, container: Container) -> dict[str, str | None] | None:
    """Return the addresses that Docker stored as requested, or None if this user cannot read its file."""
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        stored = json.loads(Path(engine.root, "containers", container.id, "config.v2.json").read_bytes())
        wanted = {name: stored["NetworkSettings"]["Networks"][name]["DesiredMacAddress"] for name in container.networks}
        return {name: str(address) for name, address in wanted.items() if address}
    return None


def _from_inspect_reply(engine: Engine, container: Container) -> dict[str, str | None]:
    """Return the addresses that are not known to be generated. `Config` decides for the main network."""
    found: dict[str, str | None] = {}
    for name, attached in container.networks.items():
        if name not in ("host", "none") and attached.get("MacAddress") != _derived_from(attached.get("IPAddress")):
            found[name] = attached.get("MacAddress") or None
    if container.main_network in found:
        with suppress(Failure):
            config = container.config
            if engine.api_version > (1, 51):
                config = engine.config_in_version(container.id, _LAST_WITH_CONFIG_FIELD)
            del found[container.main_network]
            if config.get("MacAddress"):
                found[container.main_network] = config["MacAddress"]
    return found


def _derived_from(address: str | None) -> str | None:
    """Return the MAC address that Docker up to 27 generates from an IP address. Later versions use random ones."""
    return "02:42:" + ":".join(f"{int(part):02x}" for part in address.split(".")) if address else None
