"""Run the contenders of a benchmark in turns, and time Ansible tasks and shell commands."""

import collections
import contextlib
import functools
import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

from support.collection import COLLECTIONS
from support.containers.images import build_image
from support.hosts.accounts import temporary_user

_HERE = Path(__file__).parent


def _measuring_memory(python, peak):
    """Write and return an interpreter that records a module's peak memory in the file `peak`."""
    command = shlex.join([python, shutil.copy(_HERE / "peak_memory.py", peak.parent), str(peak)])
    (wrapper := peak.with_name("python")).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    wrapper.chmod(0o755)
    return wrapper


class Bench:
    """The engine, scratch directory and number of rounds that all cases share."""

    def __init__(self, client, directory, new_tag, rounds, large):
        self.client, self.directory, self.new_tag, self._rounds = client, directory, new_tag, rounds
        self.store, self.home = directory / "store", directory / "ansible"
        self.collections = [COLLECTIONS]
        # The shape of the large state.
        self.large = large
        self._account = None

    @contextlib.contextmanager
    def as_a_user(self):
        """Run the block's tasks as a new user who is in the engine's group, unless this is such a user already."""
        if os.geteuid():
            yield
            return
        with temporary_user(in_engines_group=True) as account:
            own, self.store, self._account = self.store, account.home / "store", account
            try:
                yield
            finally:
                self.store, self._account = own, None

    @functools.cached_property
    def image(self):
        build_image(self.client, tag := self.new_tag("bench"))
        return tag

    def in_turns(self, rounds, *contenders, warm_up=True, at_least=1):
        """Run the contenders in alternating order. Each returns its figures by name, and gets back a list for each."""
        samples = [collections.defaultdict(list) for _ in contenders]
        for number in range(-warm_up, max(self._rounds or rounds, at_least)):
            for contender, kept in list(zip(contenders, samples))[:: -1 if number % 2 else 1]:
                for name, figure in contender().items():
                    kept[name] += [figure] * (number >= 0)
        return samples

    def empty_store(self):
        shutil.rmtree(self.store, ignore_errors=True)

    def environment(self):
        paths = {"ANSIBLE_HOME": self.home, "ANSIBLE_REMOTE_TMP": self.directory / "remote"}
        paths["ANSIBLE_COLLECTIONS_PATH"] = os.pathsep.join(map(str, self.collections))
        inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        return {**inherited, **{name: str(path) for name, path in paths.items()}}

    def tasks(self, *tasks, env=None, measure_memory=False, warm_up=False):
        """Run the tasks in an `ansible-playbook` of their own, and return the last one's result and the figures.

        With `warm_up` they run twice, and only the second time is measured. It can hold keywords for the first.
        """
        if warm_up:
            keywords = warm_up if isinstance(warm_up, dict) else {}
            tasks = (*({**task, "name": "warm-up", **keywords} for task in tasks), *tasks)
        play, timed, peak = self.directory / "play.yml", self.directory / "timed.json", self.store.with_name("peak")
        variables = self._account.variables if self._account else {"ansible_python_interpreter": sys.executable}
        if measure_memory:
            variables["ansible_python_interpreter"] = _measuring_memory(variables["ansible_python_interpreter"], peak)
        heading = {"hosts": "all", "gather_facts": False, "vars": variables}
        if self._account:
            heading["environment"] = {"DOCKER_HOST": self._account.docker_host}
        play.write_text(json.dumps([{**heading, "tasks": tasks}], default=str))
        clock = {"ANSIBLE_CALLBACK_PLUGINS": str(_HERE / "callbacks"), "STOPWATCH_FILE": str(timed)}
        self.run(["ansible-playbook", "-i", "localhost,", "-c", "local", play], {**clock, **(env or {})})
        figures = json.loads(timed.read_text())
        return figures.pop("result"), {**figures, **({"peak": float(peak.read_text())} if measure_memory else {})}

    def module(self, module, *, env=None, measure_memory=False, warm_up=False, **options):
        options = {"store": self.store, "nemoclaw_dir": self.store.with_name("no-nemoclaw"), **options}
        return self.tasks(
            {f"lifeboat.recovery.{module}": options}, env=env, measure_memory=measure_memory, warm_up=warm_up
        )

    def ping(self, *, warm_up=True):
        return self.tasks({"ansible.builtin.ping": {}}, warm_up=warm_up)[1]

    def script(self, script, *arguments, env=None):
        return self.run(["bash", "-euo", "pipefail", "-c", script, "bash", *arguments], env)

    def run(self, argv, env=None):
        """Run a command, assert that it succeeds, and return its seconds."""
        # So that nobody pays for writing out what the one before left in memory.
        os.sync()
        began = time.monotonic()
        done = subprocess.run(
            list(map(str, argv)),
            env={**self.environment(), **(env or {})},
            cwd=self.directory,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        seconds = time.monotonic() - began
        assert done.returncode == 0, done.stdout + done.stderr
        return {"total": seconds}
