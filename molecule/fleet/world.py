"""Five hosts over SSH. The first in line is asleep, and the next a Station, so neither may be the canary."""

import contextlib

from support.hosts.fleet import STATION, open_fleet
from support.scenes import MEMORY, MEMORY_FILE
from support.worlds import image


@contextlib.contextmanager
def world(client, name, directory):
    with image(client) as tag, open_fleet(tag) as fleet:
        fleet.add("asleep").container(f"{name}-a", "crashed")
        fleet.hosts["asleep"].sleep()
        fleet.add("station", STATION).container(f"{name}-b", "crashed")
        fleet.add("broken").container(f"{name}-c", "crashed")
        fleet.add("failing").container(f"{name}-d", "hopeless")
        fleet.add("healthy").container(f"{name}-e")
        yield fleet.inventory(lifeboat_failure_budget=1, prefix=name, memory=MEMORY, memory_file=MEMORY_FILE)
