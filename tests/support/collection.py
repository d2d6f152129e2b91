"""Calls the collection as its users do: a module as a process of its own, or a playbook."""

import json
import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from support import launcher, quick_clock

CHECKOUT = Path(__file__).resolve().parents[2]
COLLECTIONS = CHECKOUT / ".ansible" / "collections"
JOURNALS = Path(pwd.getpwuid(os.getuid()).pw_dir) / ".local/state/lifeboat/sandboxes"

PYTHON = os.environ.get("LIFEBOAT_TEST_PYTHON", sys.executable)


class NoResult(AssertionError):
    """The module ended without printing a result."""


class Result(dict):
    @property
    def code(self):
        return self.get("error", {}).get("code")

    @property
    def verbs(self):
        return [action["action"] for action in self["actions"]]

    @property
    def warned(self):
        return json.dumps(self.get("warnings", []))


class Lifeboat:
    """Call modules and playbooks. `options` go to every module, as `module_defaults` would send them."""

    def __init__(self, env=None, **options):
        self.options = options
        self.env = {**os.environ, "PYTHONPATH": str(COLLECTIONS), **(env or {})}
        self.python = [PYTHON]
        self.preload = None

    def _run(self, module, request):
        if (self.python, self.env["PYTHONPATH"]) == ([PYTHON], str(COLLECTIONS)):
            env = {name: str(value) for name, value in self.env.items()}
            return launcher.run(PYTHON, module, request, env, self.preload)
        command = [*self.python, "-m", f"{launcher.PLUGINS}.modules.{module}"]
        done = subprocess.run(command, input=request, env=self.env, capture_output=True, timeout=900)
        return done.stdout, done.stderr

    def attempt(self, module, *, check=False, diff=False, **options) -> Result:
        arguments = {**self.options, **options, "_ansible_check_mode": check, "_ansible_diff": diff}
        stdout, stderr = self._run(module, json.dumps({"ANSIBLE_MODULE_ARGS": arguments}, default=str).encode())
        if not stdout.strip():
            raise NoResult(stderr.decode())
        result = Result(json.loads(stdout.decode("utf-8")))
        result.pop("invocation", None)
        assert isinstance(result["changed"], bool)
        assert isinstance(result["actions"], list)
        assert result.code != "internal-error", result.get("exception")
        return result

    def ok(self, module, **options) -> Result:
        result = self.attempt(module, **options)
        assert not result.get("failed"), f"{result.code}: {result.get('msg')}\n{result}"
        return result

    def fails(self, code, module, **options) -> Result:
        result = self.attempt(module, **options)
        assert result.get("failed"), result
        assert result.code == code, result
        assert "\n" not in result["msg"]
        assert result["error"]["hint"]
        return result

    def playbook(self, name, *arguments, inventory="localhost,", **variables) -> subprocess.CompletedProcess:
        with tempfile.TemporaryDirectory() as directory:
            return subprocess.run(
                self.playbook_command(name, directory, *arguments, inventory=inventory, **variables),
                env=self.ansible_env(directory),
                cwd=directory,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                timeout=1800,
            )

    def playbook_command(self, name, directory, *arguments, inventory="localhost,", **variables):
        shared = {**self.options, **variables.pop("lifeboat_options", {})}
        variables = {"ansible_python_interpreter": self.python[0], "lifeboat_options": shared, **variables}
        variables.setdefault("lifeboat_report_dir", directory)
        file = Path(directory, "variables.json")
        file.write_text(json.dumps(variables, default=str))
        local = ["-c", "local"] if inventory == "localhost," else []
        playbook = str(name) if isinstance(name, Path) else f"lifeboat.recovery.{name}"
        return [shutil.which("ansible-playbook"), playbook, "-i", inventory, *local, "-e", f"@{file}", *arguments]

    def ansible_env(self, directory):
        private = {"ANSIBLE_HOME": str(directory), "ANSIBLE_REMOTE_TMP": f"{directory}/remote", "ANSIBLE_NOCOLOR": "1"}
        env = {name: value for name, value in self.env.items() if name != "PYTHONPATH"}
        shared = {"ANSIBLE_COLLECTIONS_PATH": COLLECTIONS, "ANSIBLE_CONFIG": Path(__file__).with_name("ansible.cfg")}
        return {**{name: str(path) for name, path in shared.items()}, **env, **private}


def copy_collection(directory):
    """Copy what runs of the collection, as it is in the working tree."""
    for part in ("meta", "playbooks", "plugins", "roles"):
        shutil.copytree(CHECKOUT / part, directory / part, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("galaxy.yml", "local.yml"):
        shutil.copy(CHECKOUT / file, directory)


def gc_variable():
    """Return the variable by which `./dev` has Python collect garbage less often, for processes that inherit none."""
    return {name: value for name, value in os.environ.items() if name == "LIFEBOAT_TEST_RARE_GC"}


def for_gateway(gateway, store) -> Lifeboat:
    where = {"gateway": gateway.name, "openshell": gateway.cli, "nemoclaw_dir": gateway.nemoclaw_dir}
    env = dict(gateway.env)
    if not gateway.live:
        env[quick_clock.PORT_VARIABLE] = str(gateway.port)
    return Lifeboat(env, store=store, timeout=30, **where)


def journal_folders(name):
    return list(JOURNALS.glob(f"{name}-*"))


def forget(name):
    """Remove a sandbox's journals, which live in the user's home whatever the store is."""
    for directory in journal_folders(name):
        shutil.rmtree(directory)


def forget_bytecode():
    for file in JOURNALS.parent.glob("bytecode.*"):
        file.unlink()
