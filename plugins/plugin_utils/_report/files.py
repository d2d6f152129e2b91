"""Read and write reports on the controller's disk."""

from __future__ import annotations

import fcntl
import glob
import json
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ...module_utils._lifeboat.core.io.durable import make_private_directory, private_opener, replace_file
from . import page
from .advice import NO_OPTIONS, Invocation
from .merging import merge
from .model import checked
from .schema import Entry, ReportError, is_list

JSON, PAGE = "report.json", "report.html"


def write(
    report: Entry, directory: str | Path, invocation: Invocation = NO_OPTIONS, *, cumulative: bool = False
) -> tuple[Path, Path]:
    """Write the JSON and the page, and return their paths. A lock keeps them a matching pair when runs overlap."""
    directory = _expanded(directory)
    make_private_directory(directory)
    with open(directory / ".lock", "ab", opener=private_opener) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if cumulative and (directory / JSON).exists():
            report = merge([read(directory / JSON), report])
        replace_file(directory / JSON, json.dumps(report).encode() + b"\n")
        replace_file(directory / PAGE, page.render(report, invocation).encode())
    return directory / JSON, directory / PAGE


def parse(content: bytes, source: str) -> Entry:
    """Return the validated report in some JSON. Errors name `source`."""
    try:
        report = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ReportError(f"{source} is not JSON: {error}") from None
    return checked(report, source)


def read(file: Path) -> Entry:
    """Return the validated report in a file."""
    try:
        return parse(file.read_bytes(), str(file))
    except OSError as error:
        raise ReportError(f"cannot read {file}: {error.strerror}") from None


def gather(sources: Any, name: str, missing: Callable[[str], None], base: Path = Path()) -> Iterator[Entry]:
    """Yield the reports of the sources, and call `missing` for each source that has none.

    A source is a report, a file, a directory that holds report.json, or a glob of those.
    """
    for index, source in enumerate(sources if is_list(sources) else [sources]):
        if isinstance(source, Mapping):
            yield checked(source, f"{name}[{index}]")
        elif isinstance(source, str) and source:
            if not (found := _files(source, base)):
                missing(source)
            yield from map(read, found)
        elif source not in (None, ""):
            raise ReportError(f"{name}[{index}] must be a report, a path or a glob")


def is_glob(source: str) -> bool:
    return glob.escape(source) != source


def _files(source: str, base: Path) -> list[Path]:
    """Return the existing report files that a path or glob names."""
    path = base / os.path.expanduser(source)
    pattern = os.path.join(glob.escape(str(base)), os.path.expanduser(source))
    matches = [path] if os.path.exists(path) else map(Path, sorted(glob.glob(pattern, recursive=True)))
    return [file for match in matches if os.path.exists(file := match / JSON if match.is_dir() else match)]


def _expanded(path: str | Path) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))
