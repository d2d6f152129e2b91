"""Load the package from Ansible's zip without compiling it at every task. Private.

The zip holds only sources, and Python's own importer compiles each twice, which is most of what a short task costs.
Importing this file puts another importer first, so a module imports it before the package.
"""

from __future__ import annotations

import hashlib
import io
import marshal
import os
import pwd
import stat
import sys
import zipfile
from contextlib import suppress
from importlib.machinery import ModuleSpec
from importlib.util import MAGIC_NUMBER, decode_source
from types import ModuleType

_PACKAGE = __name__.rpartition(".")[0]
# Enough for every file of two releases.
_MOST_KEPT = 400
_SUM_BYTES = 32


def _cache_file() -> str:
    """Beside the journals. Raises KeyError for a user who has no home."""
    return f"{pwd.getpwuid(os.geteuid()).pw_dir}/.local/state/lifeboat/bytecode.{sys.implementation.cache_tag}"


def _open_own(path: str, flags: int) -> int:
    """What is in it gets run, so it must be a file that nobody else can have written."""
    descriptor = os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
    found = os.fstat(descriptor)
    if not stat.S_ISREG(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o022:
        os.close(descriptor)
        raise PermissionError(path)
    return descriptor


def _checksum(content: bytes) -> bytes:
    return hashlib.sha256(MAGIC_NUMBER + bytes([sys.flags.optimize]) + content).digest()


def _read_cache() -> dict[bytes, bytes]:
    with suppress(OSError, KeyError), open(_cache_file(), "rb", opener=_open_own) as file:
        if file.read(_SUM_BYTES) == _checksum(content := file.read()):
            return dict(marshal.loads(content))
    return {}


class _Importer:
    def __init__(self, archive: str) -> None:
        # In memory, since a worker can outlive the file.
        with open(archive, "rb") as file:
            self._zip = zipfile.ZipFile(io.BytesIO(file.read()))
        self._archive, self._files = archive, set(self._zip.namelist())
        # Compiled files by the checksum of their name and source, the last used last.
        self._compiled = _read_cache()
        self._has_news = False

    def _file_of(self, name: str) -> str | None:
        stem = name.replace(".", "/")
        return next((file for file in (f"{stem}/__init__.py", f"{stem}.py") if file in self._files), None)

    def find_spec(self, name: str, _path: object = None, _target: object = None) -> ModuleSpec | None:
        if not name.startswith(f"{_PACKAGE}.") or (file := self._file_of(name)) is None:
            return None
        spec = ModuleSpec(name, self, origin=f"{self._archive}/{file}")  # type: ignore[arg-type]
        if file.endswith("/__init__.py"):
            spec.submodule_search_locations = [os.path.dirname(f"{self._archive}/{file}")]
        return spec

    def create_module(self, _spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        source = self._zip.read(file := str(self._file_of(module.__name__)))
        key = _checksum(file.encode() + source)
        if (compiled := self._compiled.pop(key, None)) is None:
            compiled, self._has_news = marshal.dumps(compile(source, file, "exec", dont_inherit=True)), True
        self._compiled[key] = compiled
        exec(marshal.loads(compiled), vars(module))

    def get_source(self, name: str) -> str:
        return decode_source(self._zip.read(str(self._file_of(name))))

    def keep(self) -> None:
        """It is written in place: a reader takes one that is half written, or damaged, for none."""
        if self._has_news:
            content = marshal.dumps(dict(list(self._compiled.items())[-_MOST_KEPT:]))
            with suppress(OSError, KeyError), open(_cache_file(), "wb", opener=_open_own) as file:
                file.write(_checksum(content) + content)


def keep() -> None:
    """Leave what was compiled for the next task."""
    if _IMPORTER:
        _IMPORTER.keep()


def _install() -> _Importer | None:
    """Outside a zip, Python keeps the bytecode itself."""
    with suppress(AttributeError, OSError, zipfile.BadZipFile):
        sys.meta_path.insert(0, importer := _Importer(__spec__.loader.archive))  # type: ignore[union-attr]
        return importer
    return None


_IMPORTER = _install()
