"""Two hosts over SSH, and a third that serves a restic repository over SFTP. Only the first has the agent."""

import contextlib

from support.containers.plain import Box
from support.hosts.fleet import open_fleet
from support.scenes import AT_ONCE, MEMORY, remember
from support.storage.backups import Repository
from support.worlds import image

_STATE = """
cd /sandbox; head -c 300000 /dev/urandom > blob; chown 998:12 blob; chmod 2750 blob; ln -s blob link; ln blob twin
rm SHIPPED.md; echo row > db/data
"""


@contextlib.contextmanager
def world(client, name, directory):
    with image(client) as tag, open_fleet(tag) as fleet:
        repository = Repository(directory, fleet.add("vault").variables)
        box = Box(name, tag)
        fleet.cleanup.callback(box.remove)
        box.run("--network=none", "--restart=always", f"--volume={name}:/sandbox/db", command=["nemoclaw-start"])
        remember(name)
        box.sh(_STATE)
        for host in map(fleet.add, ("lost", "heir")):
            own = {"store": host.directory / "state/backups", "health": AT_ONCE}
            host.sandboxes.append({"name": name, "paths": ["/sandbox"], "restic": repository.option, **own})
        lost = fleet.hosts["lost"].directory / "state"
        yield fleet.inventory(container=name, memory=MEMORY, lost_disk=lost, notes=directory)
