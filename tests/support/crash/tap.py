"""Runs inside a module's process, and asks the test before each change to a file in the watched directories."""

import builtins
import functools
import io
import json
import os
import pathlib
import re
import socket
import sqlite3

# No run relies on these, or fails without them, so a fault at one of their writes would tell nothing new.
LOGBOOK = re.compile(
    r"/((audit|incidents)(\.1)?\.jsonl|last-(backup|upload|drill)\.json"
    r"|progress\.json|repairs\.json|\.repairs\.json\.draft|rolled-back\.log|failed-recreate)$"
)
GATEWAY_DATABASE = "DATABASE"
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT
_FUNCTIONS = {
    "mkdir": ["mkdir"],
    "rename": ["rename", "replace"],
    "link": ["link", "symlink"],
    "remove": ["unlink", "remove", "rmdir"],
    "sync": ["fsync", "fdatasync"],
}


def _absolute(path, directory=None):
    if isinstance(path, int):
        return os.readlink(f"/proc/self/fd/{path}")
    return os.path.join(os.getcwd() if directory is None else _absolute(directory), os.fsdecode(path))


def _ask(address, verb, paths, act):
    with socket.socket(socket.AF_UNIX) as test:
        test.connect(address)
        test.sendall(json.dumps({"verb": verb, "paths": paths, "caller": os.getpid()}).encode() + b"\n")
        order = test.recv(64)
        if order.isdigit():
            raise OSError(int(order), os.strerror(int(order)), paths[0])
        outcome = b"failed"
        try:
            result, outcome = act(), b"done"
        finally:
            test.sendall(outcome)
            order = test.recv(64)
        if order.isdigit():
            raise OSError(int(order), os.strerror(int(order)), paths[0])
        return result


def install(address, *watched):
    def tapped(function, verb, applies=lambda *_args, **_options: True):
        def call(*args, **options):
            act = functools.partial(function, *args, **options)
            if applies(*args, **options):
                paths = [
                    _absolute(path, options.get("dir_fd")) for path in args[: 2 if verb in ("rename", "link") else 1]
                ]
                if paths[-1].startswith(watched) and not LOGBOOK.search(paths[-1]):
                    return _ask(address, verb, paths, act)
            return act()

        # Before Python 3.11, pathlib has taken its own copy of each function.
        accessor = getattr(pathlib, "_NormalAccessor", object)
        for name in [name for name, held in vars(accessor).items() if held is function]:
            setattr(accessor, name, staticmethod(call))
        return call

    def opens_to_write(file, mode="r", *_args, opener=None, **_options):
        # An opener goes through os.open, and is asked about there.
        return not isinstance(file, int) and opener is None and not set(mode).isdisjoint("wax+")

    class Connection(sqlite3.Connection):
        """SQLite writes its files by itself, so the statements that change a gateway's database stand for that."""

        def execute(self, statement, *values):
            act, verb = functools.partial(super().execute, statement, *values), statement.split()[0].lower()
            if verb not in ("update", "commit"):
                return act()
            try:
                return _ask(address, verb, [GATEWAY_DATABASE], act)
            except OSError as error:
                raise sqlite3.OperationalError(error.strerror) from None

    sqlite3.connect = functools.partial(sqlite3.connect, factory=Connection)
    for verb, names in _FUNCTIONS.items():
        for name in names:
            setattr(os, name, tapped(getattr(os, name), verb))
    os.open = tapped(os.open, "create", lambda _path, flags, *_args, **_options: flags & _WRITING)
    builtins.open = io.open = tapped(io.open, "create", opens_to_write)
