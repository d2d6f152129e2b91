"""Keep the modules' payloads and bytecode from one run of Ansible to the next, for the tests alone.

Each run packs every module into a zip of sources, and each task compiles that zip. That is most of a run's cost.

`./dev` has each Python of its environment run this file at its start, while LIFEBOAT_TEST_CACHE names a directory.
"""

import builtins
import contextlib
import fcntl
import functools
import hashlib
import marshal
import os
import sys
import zipimport


def _cached_code(name, source, compile_source):
    key = hashlib.sha256(os.fsencode(name) + source).hexdigest()
    cached = f"{os.environ.get('LIFEBOAT_TEST_CACHE', os.devnull)}/{key}.{sys.implementation.cache_tag}"
    with contextlib.suppress(OSError), open(cached, "rb") as file:
        return marshal.loads(file.read())
    code = compile_source()
    with contextlib.suppress(OSError):
        with open(draft := f"{cached}.{os.getpid()}", "xb") as file:
            file.write(marshal.dumps(code))
        os.replace(draft, cached)
    return code


def compile_zipped_once(path, source, compile_source=zipimport._compile_source):
    # The zip's own path is new each time.
    return _cached_code(path.rpartition(".zip/")[2], source, lambda: compile_source(path, source))


def compile_once(source, filename, mode, *arguments, real_compile=builtins.compile, **options):
    """Replace `compile`, and cache a collection's files. Ansible's loader and the collection's own both call it."""
    compile_source = functools.partial(real_compile, source, filename, mode, *arguments, **options)
    is_import = isinstance(source, bytes) and options.get("dont_inherit") and not options.get("flags")
    if is_import and "ansible_collections/" in str(filename):
        return _cached_code(f"file {filename}", source, compile_source)
    return compile_source()


def _payload_key(module_path):
    """Return a checksum of all that goes into a module's payload. Some tests run changed copies of the collection."""
    release = sys.modules["ansible.release"]
    checksum = hashlib.sha256(f"{release.__version__} {release.__file__}".encode())
    files = [module_path]
    plugins = os.path.dirname(os.path.dirname(module_path))
    if os.path.basename(plugins) == "plugins":
        for directory, _, names in os.walk(f"{plugins}/module_utils"):
            files += [f"{directory}/{name}" for name in names if name.endswith(".py")]
    for path in sorted(files):
        with open(path, "rb") as file:
            checksum.update(os.fsencode(path.removeprefix(plugins)) + file.read())
    return checksum.hexdigest()


def pack_once(modify_module, *arguments, **options):
    """Call Ansible's packer with a lasting directory as its cache, in place of the run's temporary one."""
    constants = sys.modules["ansible.constants"]
    module_path = options["module_path"] if "module_path" in options else arguments[1]
    lasting = f"{os.environ['LIFEBOAT_TEST_CACHE']}/payload-{_payload_key(module_path)}"
    with contextlib.ExitStack() as cleanup:
        # Another user's run cannot write there, and packs as usual.
        with contextlib.suppress(OSError):
            os.makedirs(lasting, exist_ok=True)
            # Ansible's own lock covers only one run.
            fcntl.flock(cleanup.enter_context(open(f"{lasting}/lock", "w")), fcntl.LOCK_EX)
            cleanup.callback(setattr, constants, "DEFAULT_LOCAL_TMP", constants.DEFAULT_LOCAL_TMP)
            constants.DEFAULT_LOCAL_TMP = lasting
        return modify_module(*arguments, **options)


def _wrap_packer():
    action = sys.modules.get("ansible.plugins.action")
    packer = getattr(action, "modify_module", None)
    if packer and not isinstance(packer, functools.partial):
        action.modify_module = functools.partial(pack_once, packer)


zipimport._compile_source = compile_zipped_once
builtins.compile = compile_once
# Ansible is not imported yet, and packs only in the workers that it forks.
os.register_at_fork(before=_wrap_packer)
