"""Keep a module's payload from one run of Ansible to the next.

To pack a module, Ansible parses all that it imports, and forgets the result when the run ends. This copies that result
out of the run's cache, and into the next run's. If anything is amiss it does nothing, and Ansible packs the module.
"""

from __future__ import annotations

import hashlib
import os
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ansible import constants, release

_PLUGINS = Path(__file__).parents[1]
_MODULES = f"{__name__.rpartition('.plugin_utils.')[0]}.modules"


@contextmanager
def kept_between_runs(module: str) -> Iterator[None]:
    """Around a call of the module."""
    of_run, prefix = Path(constants.DEFAULT_LOCAL_TMP, "ansiballz_cache"), f"{_MODULES}.{module}-"
    kept, makings = Path(constants.ANSIBLE_HOME, "lifeboat-payloads", f"{module}.zip"), None
    with suppress(OSError):
        makings = None if _packed(of_run, prefix) else _makings(module)
    is_news = makings and not _bring_in(kept, makings, of_run, prefix)
    yield
    with suppress(OSError):
        # The collection may have been updated meanwhile.
        if is_news and (packed := _packed(of_run, prefix)) and makings == _makings(module):
            _keep(packed, _makings(module), kept)


def _packed(of_run: Path, prefix: str) -> list[Path]:
    return [file for file in of_run.glob(f"{prefix}*") if not file.name.endswith(("-part", ".lock"))]


def _makings(module: str) -> bytes:
    """A checksum of all that goes into the payload."""
    installed = os.stat(release.__file__)
    checksum = hashlib.sha256(repr((release.__version__, release.__file__, installed.st_ctime_ns)).encode())
    for file in (_PLUGINS / f"modules/{module}.py", *sorted(_PLUGINS.glob("module_utils/**/*.py"))):
        checksum.update(os.fsencode(file) + hashlib.sha256(file.read_bytes()).digest())
    return checksum.hexdigest().encode()


def _is_own(found: os.stat_result) -> bool:
    return found.st_uid == os.geteuid() and not found.st_mode & 0o022


def _bring_in(kept: Path, makings: bytes, of_run: Path, prefix: str) -> bool:
    # A zip checks what it holds, and damage can raise nearly anything.
    with suppress(Exception), open(kept, "rb") as file, zipfile.ZipFile(file) as archive:
        names = [name for name in archive.namelist() if name.startswith(prefix) and "/" not in name]
        if _is_own(os.fstat(file.fileno())) and archive.comment == makings and names:
            of_run.mkdir(exist_ok=True)
            for name in names:
                with _replacing(of_run / name) as draft:
                    draft.write_bytes(archive.read(name))
            return True
    return False


def _keep(packed: list[Path], makings: bytes, kept: Path) -> None:
    # Under sudo the home can be another user's, who could not remove what is left there.
    if kept.parents[1].stat().st_uid == os.geteuid():
        kept.parent.mkdir(mode=0o700, exist_ok=True)
        with _replacing(kept) as draft, zipfile.ZipFile(draft, "w") as archive:
            archive.comment = makings
            for file in packed:
                archive.writestr(zipfile.ZipInfo(file.name), file.read_bytes())


@contextmanager
def _replacing(file: Path) -> Iterator[Path]:
    """The other forks read it at any moment."""
    descriptor, draft = tempfile.mkstemp(dir=file.parent, prefix=".draft-")
    os.close(descriptor)
    try:
        yield Path(draft)
        os.replace(draft, file)
    finally:
        Path(draft).unlink(missing_ok=True)
