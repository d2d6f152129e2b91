"""Sits between a run and all that it can change: names each act, checks it, and hands one of them to a fault."""

import collections
import contextlib
import json
import math
import re
import shlex
import shutil
import socketserver
import sys
import tempfile
import threading
from pathlib import Path

from support.collection import JOURNALS
from support.containers.proxy import Proxy
from support.crash.acts import EngineAct, GatewayAct, StoreAct
from support.crash.invariants import Invariants
from support.crash.points import Point

_CLI = """#!/bin/sh
case " $* " in *" list "* | *" status "* | *" get "* | *" exec "* | *" --version "*) exec {real} "$@";; esac
exec {python} -SI {relay} {address} {real} "$@"
"""
_READS = re.compile(r"GET |HEAD |POST .*/exec")


class Watch:
    def __init__(self, world):
        self.world = world
        self._directory = Path(tempfile.mkdtemp(prefix="lifeboat-watch-"))
        self._proxy = Proxy()
        self._proxy.on("", self._on_request, times=math.inf)
        address = str(self._directory / "acts.sock")
        self._server = socketserver.ThreadingUnixStreamServer(address, self._on_question)
        self._server.daemon_threads, self._server.block_on_close = True, False
        threading.Thread(target=self._server.serve_forever, args=(0.2,), daemon=True).start()
        self._under_way = set()
        # Held while a late act is made, as the engine holds a container's lock.
        self.queue = threading.Lock()
        self.lifeboat = world.new_lifeboat()
        self.lifeboat.options["docker_host"] = self._proxy.url
        self._tap = ["support.crash.tap", address, *map(str, [JOURNALS, *world.directories])]
        if real := self.lifeboat.options.get("openshell"):
            words = {"real": real, "python": sys.executable, "address": address}
            words["relay"] = Path(__file__).with_name("relay.py")
            self.lifeboat.options["openshell"] = cli = self._directory / "openshell"
            cli.write_text(_CLI.format(**{key: shlex.quote(str(word)) for key, word in words.items()}))
            cli.chmod(0o755)
        self.reset()

    def reset(self):
        # What a fault leaves to be done once its run has ended.
        self.afterwards = []
        self.lifeboat.preload = ["support.preloads.several", self._tap, *self.world.preloads]
        self.invariants, self._mishaps = Invariants(self.world), []
        self.arm()

    def arm(self, point=None, fault=None):
        """Begin a new run, in which `fault` gets the act of that name."""
        self._point, self._fault, self.struck, self.is_rehearsing = point, fault, False, False
        # A fault can leave a function here, which gets every later act of the run.
        self.thereafter = None
        self.points, self._counts, self._looked = [], collections.Counter(), False

    @property
    def is_idle(self):
        return not self._under_way

    def raise_mishaps(self):
        """Raise what went wrong in a thread of the watch, a broken invariant included."""
        mishaps, self._mishaps = self._mishaps, []
        if mishaps:
            raise mishaps[0]

    def _on_request(self, call):
        with self.queue:
            pass
        if _READS.match(call.line):
            self._looked = True
            call.relay()
        else:
            self._handle(EngineAct(call))

    def _on_question(self, asker, _address, _server):
        with asker.makefile("rb") as lines:
            question = json.loads(lines.readline())
        self._handle((GatewayAct if "words" in question else StoreAct)(asker, question))

    def _handle(self, act):
        # A stop's grace period follows `timeout`, which a stall shortens.
        label = re.sub(r"\?t=\d+$", "", self.world.without_names(act.line))
        self._counts[label] += 1
        point = Point(f"{label} #{self._counts[label]}", act.target, self._looked)
        if self.is_rehearsing:
            found = {"old" if container == self.world.old else "new" for container in self.world.containers()}
            point = point._replace(containers=tuple(found))
        self.points.append(point)
        self._looked = False
        self._under_way.add(act)
        try:
            with self._noting_mishaps():
                self.invariants.check_before(act)
            with self._noting_mishaps():
                if point.name == self._point:
                    self.struck = True
                    self._fault(act, self)
                elif self.thereafter:
                    self.thereafter(act)
                else:
                    act.proceed()
        finally:
            self._under_way.remove(act)

    @contextlib.contextmanager
    def _noting_mishaps(self):
        try:
            yield
        except Exception as mishap:
            self._mishaps.append(mishap)

    def close(self):
        self._proxy.close()
        self._server.shutdown()
        self._server.server_close()
        shutil.rmtree(self._directory)
