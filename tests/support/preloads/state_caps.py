"""As a `preload`: a cap on a module's memory, and one on its processor time, which a busy machine does not use up."""

import importlib
import resource

from support.launcher import PLUGINS


def install(mebibytes, seconds, entries=None):
    """Apply the caps. `entries` lowers the package's limit on the entries of a state."""
    if entries:
        limits = importlib.import_module(f"{PLUGINS}.module_utils._lifeboat.core.limits")
        limits.ENTRIES = min(limits.ENTRIES, entries)
    resource.setrlimit(resource.RLIMIT_AS, (mebibytes << 20,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (seconds,) * 2)
