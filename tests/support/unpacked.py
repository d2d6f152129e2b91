"""The collection with modules that run from the checkout, so that Ansible need not pack them and Python compile them.

That is most of a playbook's cost. Each module becomes a few lines in Ansible's JSONARGS style, which call the real one.
"""

import atexit
import functools
import shutil
import tempfile
from pathlib import Path

import ansible
from support.collection import CHECKOUT, COLLECTIONS, copy_collection
from support.launcher import PLUGINS

_CALLER = '''#!/usr/bin/python
import gc, io, runpy, sys

gc.set_threshold(200_000)
sys.path.insert(0, {libraries!r})
arguments = r"""{{"ANSIBLE_MODULE_ARGS": <<INCLUDE_ANSIBLE_MODULE_JSON_ARGS>>}}"""
sys.argv[1:], sys.stdin = [], io.TextIOWrapper(io.BytesIO(arguments.encode()))
runpy.run_module({module!r}, run_name="__main__")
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
    copy_collection(copy := top / "ansible_collections/lifeboat/recovery")
    unpack(copy, libraries)
    return top


def unpack(copy, libraries=None):
    """Make a copy of the collection call the checkout's modules, and the checkout's code for the controller."""
    libraries = str(libraries or collections_path() / "libraries")
    for file in copy.glob("plugins/modules/*.py"):
        file.write_text(_CALLER.format(libraries=libraries, module=f"{PLUGINS}.modules.{file.stem}"))
    for file in copy.glob("plugins/plugin_utils/**/*.py"):
        file.write_text(_IMPORTER.format(file=str(CHECKOUT / file.relative_to(copy))))
