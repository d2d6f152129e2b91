"""What the worlds of several molecule scenarios are made of."""

import contextlib

from support.collection import PYTHON
from support.containers.images import build_image
from support.fixtures import image_tags
from support.scenes import MEMORY


@contextlib.contextmanager
def image(client, build=build_image, **options):
    """Build an image, and remove it and its containers afterwards."""
    with image_tags(client) as new_tag:
        build(client, tag := new_tag("molecule"), **options)
        yield tag


def workstation(directory, sandbox, **variables):
    """Return an inventory of this machine alone."""
    host = {
        "ansible_connection": "local",
        "ansible_python_interpreter": PYTHON,
        "lifeboat_report_dir": directory / "reports",
        "lifeboat_sandboxes": [{"store": directory / "backups", **sandbox}],
        "memory": MEMORY,
    }
    return {"all": {"hosts": {"workstation": None}, "vars": {**host, **variables}}}
