"""What the worlds of several molecule scenarios are made of."""

import contextlib

from support.collection import PYTHON
from support.containers.images import build_image
from support.fixtures import image_tags
from support.scenes import MEMORY


@contextlib.contextmanager
def image(client, build=build_image, **options):
    """Afterwards it is removed, with its containers."""
    with image_tags(client) as new_tag:
        build(client, tag := new_tag("molecule"), **options)
        yield tag


def workstation(folder, sandbox, **variables):
    """An inventory of this machine alone."""
    host = {
        "ansible_connection": "local",
        "ansible_python_interpreter": PYTHON,
        "lifeboat_report_dir": folder / "reports",
        "lifeboat_sandboxes": [{"store": folder / "backups", **sandbox}],
        "memory": MEMORY,
    }
    return {"all": {"hosts": {"workstation": None}, "vars": {**host, **variables}}}
