"""Load the package from Ansible's zip without compiling it at every task. Private.

The zip holds only sources, and Python's own importer compiles each twice, which is most of what a short task costs.
Importing this file puts another importer first, so it must be imported before the package. It does nothing
where the package does not come from a zip, as under Mitogen.
"""

from __future__ import annotations

import gc
import hashlib
import io
import marshal
import os
import pwd
import stat
import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec
from importlib.util import MAGIC_NUMBER, decode_source
from types import ModuleType

_PACKAGE = __name__.rpartition(".")[0]
# Enough for every file of two releases.
_MAX_CACHED_FILES = 400
_CHECKSUM_BYTES = 32


def _cache_file() -> str:
    """Return the path of the cache, beside the journals. Raise KeyError for a user who has no home."""
    return f"{pwd.getpwuid(os.geteuid()).pw_dir}/.local/state/lifeboat/bytecode.{sys.implementation.cache_tag}"


def _open_own(path: str, flags: int) -> int:
    """Open a regular file that only this user can write, or raise PermissionError. Its content will be executed."""
    descriptor = os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
    found = os.fstat(descriptor)
    if not stat.S_ISREG(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o022:
        os.close(descriptor)
        raise PermissionError(path)
    return descriptor


def _checksum(content: bytes) -> bytes:
    return hashlib.sha256(MAGIC_NUMBER + bytes([sys.flags.optimize]) + content).digest()


def _read_cache() -> dict[bytes, bytes]:
    """Return the cached code, or nothing if the file is missing, damaged or unsafe."""
    with suppress(OSError, KeyError), open(_cache_file(), "rb", opener=_open_own) as file:
        if file.read(_CHECKSUM_BYTES) == _checksum(content := file.read()):
            return dict(marshal.loads(content))
    return {}


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Keep the collector away from what an import makes, which lives as long as the process."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.freeze()
            gc.enable()


class _Importer:
    """An import finder and loader for the package's files in a zip, with a cache of their compiled code."""

    def __init__(self, archive: str, content: zipfile.ZipFile, compiled: dict[bytes, bytes]) -> None:
        self._archive = archive
        self._zip = content
        self._files = set(content.namelist())
        # Compiled files by the name, size and checksum of their source, the most recently used last.
        self._compiled = compiled
        self._is_dirty = False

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
        file = str(self._file_of(module.__name__))
        # The zip's directory has each source's checksum, so a cached file need not be decompressed.
        entry = self._zip.getinfo(file)
        key = f"{file} {entry.file_size} {entry.CRC}".encode()
        if (compiled := self._compiled.pop(key, None)) is None:
            compiled = marshal.dumps(compile(self._zip.read(file), file, "exec", dont_inherit=True))
            self._is_dirty = True
        self._compiled[key] = compiled
        with _no_garbage_collection():
            exec(marshal.loads(compiled), vars(module))

    def get_source(self, name: str) -> str:
        return decode_source(self._zip.read(str(self._file_of(name))))

    def save_cache(self) -> None:
        """Write the cache if anything was compiled. The write need not be atomic: a reader ignores a damaged file."""
        if self._is_dirty:
            content = marshal.dumps(dict(list(self._compiled.items())[-_MAX_CACHED_FILES:]))
            with suppress(OSError, KeyError), open(_cache_file(), "wb", opener=_open_own) as file:
                file.write(_checksum(content) + content)


def save_cache() -> None:
    """Save what was compiled for the next task, if the user has a state directory. Errors are ignored."""
    if _IMPORTER:
        _IMPORTER.save_cache()


def _install() -> _Importer | None:
    """Install and return the importer. Return None outside a zip, where Python caches bytecode itself."""
    with suppress(AttributeError, OSError, zipfile.BadZipFile):
        archive = __spec__.loader.archive  # type: ignore[union-attr]
        # In memory, since a worker can outlive the file.
        with open(archive, "rb") as file:
            content = zipfile.ZipFile(io.BytesIO(file.read()))
        importer = _Importer(archive, content, _read_cache())
        sys.meta_path.insert(0, importer)
        return importer
    return None


_IMPORTER = _install()
