"""Run playbooks at their most verbose, and record every place to which a secret could leak."""

import math
import random
import re
import string
import subprocess
import time

from support.collection import journal_folders
from support.containers.plain import docker
from support.waiting import wait_until

# With these on its path, Ansible takes the host for one with journald, which gets all that syslog would and more.
_JOURNALD = {
    "__init__.py": "",
    "daemon.py": "def booted():\n    return True\n",
    "journal.py": "def send(**fields):\n    print(fields, file=open({log!r}, 'a'), flush=True)\nsendv = send\n",
}
# The stand-in gateway hands a sandbox its variables this way. What it was asked to run is on the CLI's command line.
_STAND_INS_EXEC = re.compile(r": /opt/openshell/bin/openshell-sandbox .*?(?=^\w{64} |\Z)", re.DOTALL | re.MULTILINE)
# Part of a secret is a leak too.
_TELLING = 10


class Secrets:
    """Random secrets, made on demand, each under the name of the place where it is planted."""

    def __init__(self):
        self.planted = {}

    def __call__(self, place, prefix=""):
        letters = "".join(random.SystemRandom().choices(string.ascii_letters + string.digits, k=28))
        return prefix + self.planted.setdefault(place, f"7{letters}Q")

    def found_in(self, text):
        squashed = re.sub(r"\\u2502|\\n|[^A-Za-z0-9]", "", text)
        return {
            place
            for place, secret in self.planted.items()
            if any(secret[start : start + _TELLING] in squashed for start in range(len(secret) - _TELLING + 1))
        }


class Eavesdropper:
    """Find leaks in a run. `faults` maps a pattern of requests to what the proxy does with them."""

    def __init__(self, lifeboat, proxy, name, image, directory):
        self.lifeboat, self.secret, self.faults = lifeboat, Secrets(), {}
        self._name, self._directory, self._image, self._journals, self._runs = name, directory, image, set(), 0
        (directory / "path/systemd").mkdir(parents=True)
        for file, source in _JOURNALD.items():
            (directory / "path/systemd" / file).write_text(source.format(log=str(directory / "syslog")))
        lifeboat.options["docker_host"] = proxy.url
        proxy.on("", lambda call: self._relay(call, proxy.requests[-1]), times=math.inf)

    def _relay(self, call, request):
        # The journal is written before each act, so this sees every version that matters.
        self._note_journal()
        return next((fault for pattern, fault in self.faults.items() if re.search(pattern, request)), type(call).relay)(
            call
        )

    def _note_journal(self):
        for directory in journal_folders(self._name):
            for file in (directory / "journal.json", *directory.glob("*.log"), *directory.glob("audit*")):
                if file.exists():
                    self._journals.add(file.read_text(errors="replace"))

    def play(self, playbook, **variables):
        """Run a playbook, and return its exit status and output."""
        self._runs += 1
        output, traced, events = (self._directory / f"{kind}-{self._runs}" for kind in ("output", "execs", "events"))
        command = self.lifeboat.playbook_command(playbook, self._directory, "-vvvv", "--diff", **variables)
        # Detached, since it stays for as long as a forward that the run has started.
        trace = ["strace", "-D", "-f", "--seccomp-bpf", "-qq", "-s", "200000", "-o", traced, "-e", "signal=none"]
        env = {**self.lifeboat.ansible_env(self._directory), "PYTHONPATH": str(self._directory / "path")}
        watch = [
            "docker",
            "events",
            f"--since={time.time()}",
            "--filter=type=container",
            "--format={{.Actor.ID}} {{.Action}}",
        ]
        with open(output, "w") as said, open(events, "w") as heard, subprocess.Popen(watch, stdout=heard) as watcher:
            try:
                status = subprocess.call(
                    [*trace, "-e", "trace=execve,execveat", *command],
                    env=env,
                    cwd=self._directory,
                    stdin=subprocess.DEVNULL,
                    stdout=said,
                    stderr=said,
                    timeout=900,
                )
                docker("rm", last := docker("create", self._image))
                wait_until(lambda: last in events.read_text(), "the engine's events to arrive")
            finally:
                watcher.terminate()
        self._note_journal()
        return status, output.read_text()

    def heard(self):
        def text_of(pattern):
            return "\n".join(file.read_text(errors="replace") for file in self._directory.glob(pattern))

        return {
            "output": text_of("output-*"),
            "syslog": text_of("syslog"),
            "journal": "\n".join(self._journals),
            "command lines": text_of("execs-*"),
            "commands in containers": _STAND_INS_EXEC.sub("", text_of("events-*")),
        }

    def leaks(self):
        found = {channel: self.secret.found_in(text) for channel, text in self.heard().items()}
        return {channel: places for channel, places in found.items() if places}
