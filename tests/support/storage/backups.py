"""Backups as a user finds them on disk, and restic repositories to send them to."""

import hashlib
import json
import os
import re
import shlex
import subprocess
import tarfile
from datetime import datetime
from pathlib import Path

from support.collection import CHECKOUT
from support.hosts.sshd import SSH_ARGS
from support.scenes import AT_ONCE

SANDBOX = {"paths": ["/sandbox"]}


def listed(lifeboat, key="id", **options):
    return [backup[key] for backup in lifeboat.ok("sandbox_backup_info", **options)["backups"]]


def restore(lifeboat, box, **options):
    return lifeboat.ok("sandbox_restore", container_id=box.id, health=AT_ONCE, **options)


def remember_and_save(lifeboat, box, text, **options):
    box.sh(f"echo {text} > /sandbox/a.md")
    return lifeboat.ok("sandbox_backup", **SANDBOX, **options)["backup"]


def saved_files(backup):
    """Return the content of each regular file in a backup, by its name in the tars."""
    found = {}
    for file in Path(backup["path"]).glob("*.tar"):
        with tarfile.open(file) as tar:
            found.update({member.name: tar.extractfile(member).read() for member in tar if member.isreg()})
    return found


def rot(file):
    """Flip a bit as a disk would, without a trace in the file's size or time."""
    before, content = file.stat(), bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def rewrite_manifest(directory, **fields):
    manifest, sums = Path(directory, "manifest.json"), Path(directory, "SHA256SUMS")
    before = manifest.read_bytes()
    manifest.write_text(json.dumps({**json.loads(before), **fields}, indent=1))
    old, new = (hashlib.sha256(text).hexdigest() for text in (before, manifest.read_bytes()))
    sums.write_text(sums.read_text().replace(old, new))


def backdate(backup, time):
    """Change a backup as if it had been made at that time, and return its new ID."""
    moment, directory = datetime.fromisoformat(time), Path(backup["path"])
    backup_id = f"{moment:%Y%m%dT%H%M%S%f}Z-{backup['kind']}"
    rewrite_manifest(directory, id=backup_id, created=f"{moment:%Y-%m-%dT%H:%M:%S}Z")
    directory.rename(directory.with_name(backup_id))
    return backup_id


def documented_commands(page, heading):
    """Return the shell blocks under a heading of the manual."""
    section = (CHECKOUT / "docs" / page).read_text().partition(f"## {heading}\n")[2].partition("\n## ")[0]
    return re.findall(r"(?s)```sh\n(.*?)```", section)


class Repository:
    """A restic repository, over SFTP if given an SSH host's variables. `option` is the modules' `restic`."""

    def __init__(self, parent, ssh=None):
        self.directory, self.password = parent / "repository", os.urandom(12).hex()
        (password_file := parent / "password").write_text(f"{self.password}\n")
        self.option = {"repository": str(self.directory), "password_file": str(password_file), "init": True}
        self.env = {**os.environ, "RESTIC_REPOSITORY": str(self.directory), "RESTIC_PASSWORD": self.password}
        self.env["RESTIC_CACHE_DIR"] = str(parent / "cache")
        (variables := parent / "restic.env").write_text(f"RESTIC_CACHE_DIR={parent / 'cache'}\n")
        self.option["environment_file"] = str(variables)
        if ssh:
            login = f"{ssh['ansible_user']}@{ssh['ansible_host']}"
            key = shlex.quote(str(ssh["ansible_ssh_private_key_file"]))
            self.option["repository"] = f"sftp:{login}:{self.directory}"
            self.option["options"] = [f"sftp.command=ssh {SSH_ARGS} -i {key} -p {ssh['ansible_port']} {login} -s sftp"]

    def run(self, *words):
        return subprocess.run(["restic", *words], env=self.env, capture_output=True, text=True, check=True).stdout

    def backup_ids(self):
        """List them, newest first."""
        tags = (tag for snapshot in json.loads(self.run("snapshots", "--json")) for tag in snapshot.get("tags", ()))
        return sorted((tag.removeprefix("id=") for tag in tags if tag.startswith("id=")), reverse=True)

    def content(self):
        return b"".join(file.read_bytes() for file in self.directory.rglob("*") if file.is_file())
