"""The collection with modules that run from the checkout, so that Ansible need not pack them and Python compile them.

That is most of a playbook's cost. Each module becomes a few lines in Ansible's JSONARGS style, which call the real one:
in a fork of the `launcher` where that makes no difference, and otherwise in their own process.
"""

import atexit
import functools
import shutil
import sys
import tempfile
from pathlib import Path

import ansible
from support import launcher, launcher_client
from support.collection import CHECKOUT, COLLECTIONS, copy_collection

_CALLER = '''#!/usr/bin/python
import gc, io, os, sys

gc.set_threshold(200_000)
sys.path.insert(0, {libraries!r})
import launcher_client

request = r"""{{"ANSIBLE_MODULE_ARGS": <<INCLUDE_ANSIBLE_MODULE_JSON_ARGS>>}}""".encode()
if launcher_client.circumstances() == {circumstances!r} and not os.environ.get("PYTHONPATH"):
    os._exit(ord(launcher_client.start({address!r}, {module!r}, request, dict(os.environ), [1, 2]).recv(1) or "\\1"))
import runpy

sys.argv[1:], sys.stdin = [], io.TextIOWrapper(io.BytesIO(request))
runpy.run_module("{package}.{module}", run_name="__main__")
'''


# Ansible's importer keeps no bytecode, and each task's worker imports anew.
_IMPORTER = """from importlib.machinery import SourceFileLoader

__file__ = {file!r}
exec(SourceFileLoader(__name__, __file__).get_code(__name__))
"""


@functools.cache
def collections_path():
    """Return a directory for ANSIBLE_COLLECTIONS_PATH, which lasts as long as this process."""
    top = Path(tempfile.mkdtemp(prefix="lifeboat-unpacked-", dir="/var/tmp"))
    atexit.register(shutil.rmtree, top)
    # A target's Python gets nothing else of ours, so one that lacks the Docker SDK still does.
    (libraries := top / "libraries").mkdir()
    (libraries / "ansible").symlink_to(Path(ansible.__file__).parent)
    (libraries / "ansible_collections").symlink_to(COLLECTIONS / "ansible_collections")
    (libraries / "launcher_client.py").symlink_to(launcher_client.__file__)
    copy_collection(copy := top / "ansible_collections/lifeboat/recovery")
    unpack(copy, libraries)
    return top


def unpack(copy, libraries=None):
    """Make a copy of the collection call the checkout's modules, and the checkout's code for the controller."""
    libraries = str(libraries or collections_path() / "libraries")
    address = launcher.address_of(sys.executable, str(COLLECTIONS))
    fields = {"libraries": libraries, "address": address, "circumstances": launcher_client.circumstances()}
    for file in copy.glob("plugins/modules/*.py"):
        file.write_text(_CALLER.format(package=f"{launcher.PLUGINS}.modules", module=file.stem, **fields))
    for file in copy.glob("plugins/plugin_utils/**/*.py"):
        file.write_text(_IMPORTER.format(file=str(CHECKOUT / file.relative_to(copy))))
