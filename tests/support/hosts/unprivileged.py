"""Runs the modules as a user who may use the engine and cannot read its directories, as one in group `docker` is."""

import importlib
import os

from support.launcher import PLUGINS


def become(lifeboat, account):
    lifeboat.preload = [__name__, account.uid, account.gid]
    lifeboat.options.update(docker_host=account.docker_host, store=account.home / "store")
    lifeboat.options["nemoclaw_dir"] = account.home / "no-nemoclaw"
    lifeboat.env["HOME"] = str(account.home)


def install(uid, gid):
    """Change the user after the imports, since the checkout and the interpreter may be in root's home."""
    adapter = importlib.import_module(f"{PLUGINS}.module_utils._module")
    for late in ("_strptime", "encodings.idna", "netrc"):
        importlib.import_module(late)
    # From 2.19, Ansible loads its encoder only when it writes the result.
    encoders = importlib.import_module("ansible.module_utils.common.json")
    if hasattr(encoders, "get_module_encoder"):
        encoders.get_module_encoder("legacy", encoders.Direction.MODULE_TO_CONTROLLER)
    server = importlib.import_module(f"{PLUGINS}.module_utils._lifeboat.engine.view.server")
    source = server.__loader__.get_source(server.__name__)
    server.__loader__.get_source = lambda _name: source
    require_sdk = adapter.require_sdk

    def as_the_user():
        os.chdir("/")
        os.setgroups([])
        os.setgid(gid)
        os.setuid(uid)
        require_sdk()

    adapter.require_sdk = as_the_user
