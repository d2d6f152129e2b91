"""Ansible's programs, for tests that need no engine. They are the ones on PATH, so another release can be tried."""

import json
import os
import re
import shlex
import subprocess

from support.collection import COLLECTIONS


class Controller:
    def __init__(self, directory):
        self.folder = directory
        self.env = {
            **{name: value for name, value in os.environ.items() if name != "PYTHONPATH"},
            "HOME": str(directory),
            "ANSIBLE_HOME": str(directory / "ansible"),
            "ANSIBLE_REMOTE_TMP": str(directory / "remote"),
            "ANSIBLE_COLLECTIONS_PATH": os.environ.get("ANSIBLE_COLLECTIONS_PATH", str(COLLECTIONS)),
            "ANSIBLE_NOCOLOR": "1",
            "ANSIBLE_SHOW_CUSTOM_STATS": "1",
        }
        self.reports = directory / ".local/state/lifeboat/reports"

    def file(self, name, content):
        """Write a file as JSON, which is YAML too, and return its path."""
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(content))
        return path

    def run(self, *command, status=0):
        done = subprocess.run(
            command,
            env=self.env,
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def written(self):
        return json.loads((self.reports / "report.json").read_text())


def _json_after(pattern, output):
    return [json.JSONDecoder().raw_decode(output, found.end())[0] for found in re.finditer(pattern, output)]


def messages(done):
    return _json_after(r'\n    "msg": ', done.stdout)


def table(done):
    """Return the table that a playbook printed last."""
    return "\n".join([lines for lines in messages(done) if isinstance(lines, list)][-1])


def suggested_playbook(text):
    """Return the words of the one playbook command that a table suggests."""
    (command,) = re.findall(r"(?m)^    (?:next|run|from here): (ansible-playbook .*)$", text)
    return shlex.split(command)


def stats(done):
    return _json_after(r"CUSTOM STATS:[^{]*(?=\{)", done.stdout)[0]
