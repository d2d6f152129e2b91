"""As a `preload`: Podman says that it is version 6, and has each container's `--gpus all` in its record."""

import importlib

from support.launcher import PLUGINS


def install():
    client = importlib.import_module(f"{PLUGINS}.module_utils._lifeboat.engine.podman.client")
    record_of = client.record_of
    client.record_of = lambda *which: {**record_of(*which), "gpus": ["all"]}
    client.PodmanEngine.release = (6, 0, 0)
