"""Cache the bytecode of modules. Ansible sends a zip of sources, and compiling it is most of a task's cost.

`./dev` has each Python of its environment run this file at its start, while LIFEBOAT_TEST_BYTECODE names a directory.
"""

import contextlib
import hashlib
import marshal
import os
import sys
import zipimport


def compile_once(path, source, compile_source=zipimport._compile_source):
    # The zip's own path is new each time.
    key = hashlib.sha256(os.fsencode(path.rpartition(".zip/")[2]) + source).hexdigest()
    cached = f"{os.environ.get('LIFEBOAT_TEST_BYTECODE', os.devnull)}/{key}.{sys.implementation.cache_tag}"
    with contextlib.suppress(OSError), open(cached, "rb") as file:
        return marshal.loads(file.read())
    code = compile_source(path, source)
    with contextlib.suppress(OSError):
        with open(draft := f"{cached}.{os.getpid()}", "xb") as file:
            file.write(marshal.dumps(code))
        os.replace(draft, cached)
    return code


zipimport._compile_source = compile_once
