"""The collection with modules that run from the checkout, so that Ansible need not pack them and Python compile them.

That is most of a playbook's cost. Each module becomes a few lines in Ansible's JSONARGS style, which call the real one.
"""

import atexit
import functools
import shutil
import tempfile
from pathlib import Path

import ansible
from support.collection import CHECKOUT, COLLECTIONS
from support.launcher import PLUGINS

_CALLER = '''#!/usr/bin/python
import gc, io, runpy, sys

gc.set_threshold(200_000)
sys.path.insert(0, {libraries!r})
arguments = r"""{{"ANSIBLE_MODULE_ARGS": <<INCLUDE_ANSIBLE_MODULE_JSON_ARGS>>}}"""
sys.argv[1:], sys.stdin = [], io.TextIOWrapper(io.BytesIO(arguments.encode()))
runpy.run_module({module!r}, run_name="__main__")
'''


@functools.cache
def collections_path():
    """Return a directory for ANSIBLE_COLLECTIONS_PATH, which lasts as long as this process."""
    top = Path(tempfile.mkdtemp(prefix="lifeboat-unpacked-", dir=CHECKOUT / ".ansible"))
    atexit.register(shutil.rmtree, top)
    # A target's Python gets nothing else of ours, so one that lacks the Docker SDK still does.
    (libraries := top / "libraries").mkdir()
    (libraries / "ansible").symlink_to(Path(ansible.__file__).parent)
    (libraries / "ansible_collections").symlink_to(COLLECTIONS / "ansible_collections")
    copy = top / "ansible_collections/lifeboat/recovery"
    (modules := copy / "plugins/modules").mkdir(parents=True)
    for part in (*map(CHECKOUT.joinpath, ("galaxy.yml", "meta", "playbooks", "roles")), *CHECKOUT.glob("plugins/*")):
        if part.name != "modules":
            (copy / part.relative_to(CHECKOUT)).symlink_to(part)
    for file in CHECKOUT.glob("plugins/modules/*.py"):
        (modules / file.name).write_text(
            _CALLER.format(libraries=str(libraries), module=f"{PLUGINS}.modules.{file.stem}")
        )
    return top


def unpack_modules(copy):
    """Replace the modules in a copy of the collection likewise."""
    modules = collections_path() / "ansible_collections/lifeboat/recovery/plugins/modules"
    shutil.copytree(modules, copy / "plugins/modules", dirs_exist_ok=True)
