"""`./dev bench`: time the collection beside each baseline. docs/performance.md has the method."""

import argparse
import os
import platform
import re
import sys
import tempfile
from pathlib import Path

import docker
from ansible.release import __version__ as ansible_version
from support.fixtures import image_tags

from benchmarks import copies, fleets, growth, healthy, keepalive, large_state, revive, workloads
from benchmarks.bench import Bench
from benchmarks.figures import HEADING

CASES = {
    "backup": large_state.backups,
    "volume-outage": large_state.recreate_on_a_volume,
    "layer-outage": large_state.recreate_in_the_layer,
    "one-file-outage": large_state.restore_one_file,
    "restore-outage": large_state.restore_everything,
    "cold-outage": large_state.cold_backup,
    "pause": large_state.pause,
    "restore": copies.restore,
    "recreate": copies.recreate,
    "small-recreate": copies.small_recreate,
    "plain": healthy.plain_host,
    "sandboxes": healthy.sandboxes,
    "fleet": fleets.over_ssh,
    "controller": fleets.controller,
    "pull": fleets.by_itself,
    "keepalive": keepalive.recovery,
    "settle": keepalive.settle_window,
    "revive": revive.from_error,
    "openshell-outage": revive.by_size,
    "bytes": growth.more_bytes,
    "files": growth.more_files,
}


def machine(client):
    """Describe the hardware and the versions that the figures come from."""
    processor = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    engine = client.info()
    return (
        f"{os.cpu_count()} cores of {processor[1] if processor else platform.machine()}, {memory:.0f} GiB;"
        f" Docker {engine['ServerVersion']} on {engine['Driver']}; Python {platform.python_version()};"
        f" ansible-core {ansible_version}; Docker SDK {docker.__version__}"
    )


def main():
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}; by default all")
    parser.add_argument("--rounds", type=int, help="samples of each contender; by default 1 to 9, by the case")
    parser.add_argument("--gibibytes", type=int, default=10, help="the size of the large state; by default 10")
    arguments = parser.parse_args()
    for name in set(arguments.cases) - CASES.keys():
        parser.error(f"there is no case {name}; there are {', '.join(CASES)}")
    if arguments.rounds is not None and arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    client = docker.APIClient(version="auto", timeout=3600, **docker.utils.kwargs_from_env())
    print(f"{machine(client)}\n\n{HEADING}", flush=True)
    # Not /tmp, which may be memory.
    with tempfile.TemporaryDirectory(prefix="lifeboat-bench-", dir="/var/tmp") as directory, image_tags(client) as tag:
        bench = Bench(client, Path(directory), tag, arguments.rounds, workloads.large_state(arguments.gibibytes))
        for name in arguments.cases or CASES:
            for row in CASES[name](bench):
                print(row, flush=True)


sys.exit(main())
