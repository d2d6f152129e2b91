"""Puts the files that a release wrote where it left them, and changes only their IDs and paths."""

import contextlib
import fcntl
import hashlib
import json
import math
import re
import shutil
import tempfile
from pathlib import Path

from support.collection import CHECKOUT, JOURNALS, forget

RELEASE = CHECKOUT / "tests/samples/release-1.0.0"
# Where the release had its files, and its engine its data.
THEIR_FOLDER, THEIR_ENGINE = "/srv/lifeboat-sample", "/var/lib/docker"


@contextlib.contextmanager
def reserved(name):
    """Keep other tests from a sample's name, which is part of its backups and so cannot be a random one."""
    # One file for all users, since they share the engine.
    with contextlib.suppress(FileExistsError):
        (file := Path(tempfile.gettempdir(), f"lifeboat-test-{name}.lock")).touch(0o644, exist_ok=False)
    with open(file) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        forget(name)
        try:
            yield name
        finally:
            forget(name)


def pass_for_their_engine(proxy, client):
    """Make the engine name the samples' data directory, which is part of a sandbox's identity."""
    info = {**client.info(), "DockerRootDir": THEIR_ENGINE}
    proxy.on("GET /info", lambda call: call.answer(200, **info), times=math.inf)


def copy_private(source, target):
    """Copy a directory, with the modes that git has lost."""
    shutil.copytree(source, target)
    for path in (target, *target.rglob("*")):
        path.chmod(0o700 if path.is_dir() else 0o600)
    return target


def substitute(file, replacements):
    """Replace whole words in a file, all in one pass."""
    words = "|".join(map(re.escape, sorted(replacements, key=len, reverse=True)))
    file.write_text(re.sub(rf"(?<!\w)({words})(?!\w)", lambda found: str(replacements[found[0]]), file.read_text()))


def substitute_in_backup(directory, replacements):
    """Replace words in a backup's container settings, and renews that file's checksum."""
    file = directory / "container.json"
    before = hashlib.sha256(file.read_bytes()).hexdigest()
    substitute(file, replacements)
    substitute(directory / "SHA256SUMS", {before: hashlib.sha256(file.read_bytes()).hexdigest()})


class Sample:
    """One sandbox's store, and the directory of its journal."""

    def __init__(self, title):
        self._backups = RELEASE / title / "backups"
        (self._directory,) = (RELEASE / title / "sandboxes").iterdir()
        self.name = self._directory.name.rpartition("-")[0]
        self.journal = json.loads((self._directory / "journal.json").read_text())

    def install(self, store, replacements=None):
        """Copy both into place. The journal gets the replacements, and the store's new path."""
        copy_private(self._backups, store)
        JOURNALS.mkdir(mode=0o700, parents=True, exist_ok=True)
        directory = copy_private(self._directory, JOURNALS / self._directory.name)
        substitute(directory / "journal.json", {f"{THEIR_FOLDER}/backups": store, **(replacements or {})})
