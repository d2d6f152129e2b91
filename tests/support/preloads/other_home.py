"""Give the user another home than the one that all tests share."""

import importlib
from pathlib import Path

from support.launcher import PLUGINS


def install(directory):
    importlib.import_module(f"{PLUGINS}.module_utils._lifeboat.host.account").home = lambda: Path(directory)
