"""Print which copies of the Docker SDK, with PyYAML, this Python can use, whoever runs it."""

import json
import os
import subprocess
import sys

PRIVATE = "/opt/lifeboat/sdk"
CHECK = """
import sys
sys.path[:0] = sys.argv[1:]
import docker, yaml
assert docker.__file__.startswith("".join(sys.argv[1:])) and int(docker.__version__.split(".")[0]) >= 5
"""


def works(*directory: str) -> bool:
    """Return whether a new enough SDK can be imported, from the directory if one is given."""
    # Isolated, because what is in one user's home is of no use to the others.
    return subprocess.call([sys.executable, "-IBc", CHECK, *directory], stderr=subprocess.DEVNULL) == 0


has_private = os.path.isdir(PRIVATE)
own = works()
private = has_private and works(PRIVATE)
is_system = sys.prefix == "/usr" and os.path.realpath(sys.executable) == os.path.realpath("/usr/bin/python3")
found = {"distribution": own, "private": private, "auto": private if has_private else own}
print(json.dumps({**found, "package_would_serve": is_system and not has_private and not own}))
