"""Put the files that a release wrote where it left them, and change only their IDs and paths."""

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

RELEASES = "1.0.0", "1.1.0"
# Where the release had its files, and its engine its data.
THEIR_FOLDER, THEIR_ENGINE = "/srv/lifeboat-sample", "/var/lib/docker"


def samples_of(release):
    return CHECKOUT / f"tests/samples/release-{release}"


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


def restic_option(release, parent):
    """Copy a release's restic repository, and return the modules' option `restic` for it."""
    directory = copy_private(samples_of(release) / "restic", parent / "restic")
    (directory / "repository/locks").mkdir(exist_ok=True)
    (variables := directory / "restic.env").write_text(f"RESTIC_CACHE_DIR={parent / 'cache'}\n")
    return {
        "repository": directory / "repository",
        "password_file": directory / "password",
        "environment_file": variables,
    }


def substitute(file, replacements):
    """Replace whole words in a file, all in one pass."""
    words = "|".join(map(re.escape, sorted(replacements, key=len, reverse=True)))
    file.write_text(re.sub(rf"(?<!\w)({words})(?!\w)", lambda found: str(replacements[found[0]]), file.read_text()))


def substitute_in_backup(file, replacements):
    """Replace words in one file of a backup, and renew its checksum."""
    before = hashlib.sha256(file.read_bytes()).hexdigest()
    substitute(file, replacements)
    substitute(file.with_name("SHA256SUMS"), {before: hashlib.sha256(file.read_bytes()).hexdigest()})


class Sample:
    """One sandbox's store, and the directory of its journal."""

    def __init__(self, title, release="1.0.0"):
        self._backups = samples_of(release) / title / "backups"
        (self._directory,) = (samples_of(release) / title / "sandboxes").iterdir()
        self.name = self._directory.name.rpartition("-")[0]
        self.journal = json.loads((self._directory / "journal.json").read_text())

    def install(self, store, replacements=None):
        """Copy both into place. The journal gets the replacements, and the store's new path."""
        copy_private(self._backups, store)
        # The copy from before a stop is removed by its container's ID.
        for hold in store.glob("*/*-safety/HOLD") if replacements else ():
            substitute_in_backup(hold.with_name("manifest.json"), replacements)
        JOURNALS.mkdir(mode=0o700, parents=True, exist_ok=True)
        directory = copy_private(self._directory, JOURNALS / self._directory.name)
        substitute(directory / "journal.json", {f"{THEIR_FOLDER}/backups": store, **(replacements or {})})
