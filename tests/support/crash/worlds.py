"""A sandbox with a known state, and the means to look at it without the code under test. One serves many cases."""

import contextlib
import hashlib
import io
import json
import os
import re
import shutil
import tarfile

import docker.errors
from support import collection
from support.containers.images import build_image
from support.containers.plain import entries_of

# It takes a moment to stop, as real programs do, so that a stop can still be under way when the next run begins.
_APP = "#!/bin/sh\ntrap 'sleep 0.4; exit 0' TERM\nwhile :; do sleep 3600 & wait; done\n"
BROKEN_APP = """#!/bin/sh
echo scribble > /sandbox/scribble; ! test -d /sandbox/db || echo migrated > /sandbox/db/data; sleep {}; exit 3
"""
_FIRST_STATE = """
cd /sandbox; rm -rf notes scribble late-* SHIPPED.md; mkdir notes; echo {token} > notes/a.md; chmod 640 notes/a.md
ln -s a.md notes/link; head -c {blob_bytes} /dev/urandom > notes/blob
! test -d /sandbox/db || echo {token} > /sandbox/db/data
"""
_LATER_STATE = """
cd /sandbox; echo {token} > notes/a.md; rm notes/link; echo {token} > notes/new.md; echo {token} > SHIPPED.md
! test -d /sandbox/db || echo {token} > /sandbox/db/data
"""


class World:
    gateway, scope = None, {}
    foreign_directories = preloads = ()
    blob_bytes = 9000
    home = str(collection.JOURNALS)

    def __init__(self, client, name, directory):
        self.client, self.name, self.store = client, name, directory / "disk" / "store"
        self.directories = [self.store.parent]
        self.store.parent.mkdir()
        self.is_reachable, self.is_sound = True, False
        self.old = self.engine = self.last_state = None
        self.helper_names = set()

    def prepare(self):
        """Reset to one healthy container with a known state, and neither journal nor backup."""
        if not self.is_sound:
            self.destroy()
            self.create()
            self.last_state = None
        self.is_sound = self.meddled = self.disk_is_failing = False
        self.removed = self.renamed = None
        self.helper_names = set()
        collection.forget(self.name)
        shutil.rmtree(self.store, ignore_errors=True)
        (self.old,) = self.containers()
        found = self.client.inspect_container(self.old)
        self.outline, self.container_name = self._outline(found), found["Name"].lstrip("/")
        if self.last_state is None or self.last_state != self._first_state:
            self._first_state = self._write_state(_FIRST_STATE)
        self.before, self.last_state = self._first_state, None
        self.whole_states, self.acknowledged = [self.before], []

    def move_on(self):
        """Change the state in every way that a restore must undo."""
        self.earlier, self.before = self.before, self._write_state(_LATER_STATE)
        self.whole_states.append(self.before)

    def _write_state(self, script):
        assert self.run_in(self.old, script.format(token=os.urandom(8).hex(), blob_bytes=self.blob_bytes)) == 0
        return self.state(self.old)

    def run_in(self, container, script):
        command = self.client.exec_create(container, ["sh", "-ec", script], user="0")
        self.client.exec_start(command)
        return self.client.exec_inspect(command)["ExitCode"]

    def _summaries(self):
        return self.client.containers(all=True, filters={"label": f"{self.label}={self.name}"})

    def containers(self):
        """List them, newest first."""
        return [row["Id"] for row in self._summaries()]

    def running(self):
        return [row["Id"] for row in self._summaries() if row["State"] == "running"]

    def helpers(self):
        names = [self.old[:12], *self.helper_names]
        return [row["Id"] for row in self.client.containers(all=True, filters={"name": names})]

    def is_held_up(self):
        """Return whether a container is paused, or a helper with a view of one exists."""
        return any(map(self.inspect, self.helper_names)) or any(row["State"] == "paused" for row in self._summaries())

    def inspect(self, container):
        with contextlib.suppress(docker.errors.NotFound):
            return self.client.inspect_container(container)

    def answers(self, container):
        found = self.client.inspect_container(container)
        return found["State"]["Running"] and found["Image"] == self.image

    def has_run(self, container):
        return not self.client.inspect_container(container)["State"]["StartedAt"].startswith("0001")

    def state(self, container):
        return entries_of(io.BytesIO(b"".join(self.client.get_archive(container, "/sandbox")[0])))

    @staticmethod
    def _outline(found):
        volumes = sorted(mount.get("Name", "") for mount in found["Mounts"])
        networks = sorted(found["NetworkSettings"]["Networks"])
        return found["Name"], found["State"]["Status"], found["HostConfig"]["RestartPolicy"], volumes, networks

    def outline_of(self, container):
        return self._outline(self.client.inspect_container(container))

    def journal(self):
        files = [directory / "journal.json" for directory in collection.journal_folders(self.name)]
        return [json.loads(file.read_text()) for file in files if file.exists()]

    def has_open_work(self):
        kinds = "transaction", "outage", "rebuild", "quiesced"
        return any(journal.get(work) for journal in self.journal() for work in kinds)

    def journal_names_a_copy(self):
        copies = {"transaction": "backup_id", "outage": "safety_id", "rebuild": "backup_id"}
        return any((journal[work] or {}).get(key) for journal in self.journal() for work, key in copies.items())

    def backups(self):
        return sorted(self.store.glob(f"{self.name}/[0-9]*"))

    def backups_holding(self, state):
        """Return the backups with every file of the state that the image does not ship. Fail on a damaged one."""
        written = {item for item in state.items() if item[1][0] != tarfile.DIRTYPE}
        return [backup for backup in self.backups() if written <= self.read_backup(backup).items()]

    @staticmethod
    def read_backup(backup):
        found = {}
        for line in (backup / "SHA256SUMS").read_text().splitlines():
            checksum, name = line.split()
            content = (backup / name).read_bytes()
            assert hashlib.sha256(content).hexdigest() == checksum, f"{backup / name} is damaged"
            found.update(entries_of(io.BytesIO(content)) if name.endswith(".tar") else {})
        return found

    def files(self):
        tops = [*collection.journal_folders(self.name), self.store]
        return [path for top in tops for path in top.rglob("*")]

    def leftovers(self):
        return [path for path in self.files() if path.name.startswith(".")]

    def without_names(self, line):
        """Replace names and IDs, so that the same act reads the same in every run."""
        line = line.replace(self.old, "OLD").replace(self.old[:12], "OLD").replace(self.container_name, "NAME")
        line = line.replace(str(self.store), "STORE").replace(self.home, "JOURNALS").replace(self.name, "NAME")
        line = line.replace(str(self.store.parent), "DISK")
        line = re.sub(r"\d{8}T\d{12}Z-|(\.candidate|\.reclaim)-\S+|(?<=sandbox create) .*", r"\1", line)
        return re.sub(r"\b[0-9a-f]{12,64}\b", "ID", line)

    def destroy(self):
        for container in self.containers() + (self.helpers() if self.old else []):
            with contextlib.suppress(docker.errors.NotFound):
                self.client.remove_container(container, force=True)
        collection.forget(self.name)

    def start_engine(self):
        self.engine.start()
        self.is_reachable = True


class PlainWorld(World):
    """A container with a restart policy and a volume, whose state is all that it wrote."""

    label = "lifeboat.test.world"
    # The broken program fails this, however long it takes to exit.
    health = {"command": ["grep", "-q", "trap", "/app"], "settle": 0}  # noqa: RUF012

    def __init__(self, client, name, directory, new_tag, networks=0):
        """Build the images. There is no network by default, since one triples the cost of a start."""
        super().__init__(client, name, directory)
        self.image = build_image(client, new_tag("app"), files={"/app": (_APP, 0o755)})
        self.broken_image = build_image(client, new_tag("broken"), files={"/app": (BROKEN_APP.format(0), 0o755)})
        self._networks = [client.create_network(f"{name}-{n}", internal=True)["Id"] for n in range(networks)]

    def new_lifeboat(self):
        nowhere = self.store.with_name("no-nemoclaw")
        return collection.Lifeboat(name=self.name, store=self.store, timeout=20, nemoclaw_dir=nowhere)

    def create(self):
        host = {"RestartPolicy": {"Name": "always"}, "Binds": [f"{self.name}-db:/sandbox/db"]}
        host["NetworkMode"] = f"{self.name}-0" if self._networks else "none"
        config = {"Image": self.image, "Cmd": ["/app"], "Labels": {self.label: self.name}, "HostConfig": host}
        self.client.create_container_from_config({**config, "NetworkDisabled": not self._networks}, self.name)
        for network in self._networks[1:]:
            self.client.connect_container_to_network(self.name, network)
        self.client.start(self.name)

    def close(self):
        self.destroy()
        with contextlib.suppress(docker.errors.NotFound):
            self.client.remove_volume(f"{self.name}-db")
        for network in self._networks:
            self.client.remove_network(network)


class LargeWorld(PlainWorld):
    """A state that is copied before the stop and split into several tars, for a user who needs helper containers."""

    blob_bytes = 17 << 20
    preloads = (("support.preloads.no_sys_admin",),)
