"""Read an agent's manifest: the installed NemoClaw's, or a user's own in the same format."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ..core import paths
from ..core.errors import Code, Failure, host_io
from ..core.io import bounded
from ..core.parsing import typed, yaml_text
from .agents import AgentManifest
from .registry import as_port


def read(file: Path) -> Any:
    """Parse a manifest or profile file as JSON, or else as YAML."""
    with host_io(f"read the profile {file}"):
        text = bounded.read_file(file, bounded.SMALL_FILE_BYTES)
    with suppress(ValueError):
        return typed.parse(text)
    if not yaml_text.is_available():
        hint = "Install PyYAML (python3-yaml) on the target, or give the profile as JSON or as a dictionary."
        raise Failure(Code.INVALID_INPUT, f"{file} is not JSON, and PyYAML is missing", hint=hint)
    try:
        return yaml_text.parse(text, str(file))
    except ValueError as error:
        raise Failure(Code.INVALID_INPUT, str(error)) from error


def with_overrides(base: AgentManifest, data: Any, source: str) -> AgentManifest:
    """Return `base` with the settings in `data` applied. Unknown keys are ignored."""
    if not isinstance(data, Mapping):
        raise Failure(Code.INVALID_INPUT, f"{source} must be a dictionary of an agent's settings")
    return base._replace(source=source, **dict(_ManifestReader(data, source).settings()))


def _is_argument(value: Any) -> bool:
    """Return whether a value can be passed on a command line: a number, or text that can be encoded."""
    if isinstance(value, str):
        return not re.search("[\0\ud800-\udfff]", value)
    return isinstance(value, (int, float)) and not isinstance(value, bool) and abs(value) < 1e18


def _is_path(value: Any) -> bool:
    return isinstance(value, str) and _is_argument(value) and value.startswith("/")


class _ManifestReader:
    def __init__(self, data: Mapping[str, Any], source: str) -> None:
        self._data, self._source = data, source

    def settings(self) -> Iterator[tuple[str, Any]]:
        """Validate the manifest, and yield the name and value of each AgentManifest field that it sets."""
        if (kind := self._get("runtime.kind", str)) is not None:
            self._check(kind in ("gateway", "terminal"), "runtime.kind", "gateway or terminal")
            yield "is_terminal", kind == "terminal"
        if (ports := self._get("forward_ports", list)) is not None or kind == "terminal":
            yield "forward_ports", tuple(self._port(port, "forward_ports") for port in ports or ())
        if (port := self._get("health_probe.port", object)) is not None:
            yield "health_port", self._port(port, "health_probe.port")
        if url := self._get("health_probe.url", str):
            self._check(re.fullmatch(r"(?a)http://[\w.:-]+(/[!-~]*)?", url), "health_probe.url", "an http:// URL")
            yield "health_path", urlsplit(url).path or "/"
            if port is None and (port := url.split("/")[2].partition(":")[2]):
                yield "health_port", self._port(port, "health_probe.url")
        if directory := self._get("config.dir", str):
            self._check(_is_path(directory), "config.dir", "an absolute path")
            yield "config_dir", paths.tidy(directory)
        for key in ("state_dirs", "state_files"):
            if (entries := self._get(key, list)) is not None:
                yield key, tuple(entries)
        if (words := self._get("restart_command", list)) is not None:
            self._check(
                all(map(_is_argument, words)), "restart_command", "a list of text; quote words such as on and null"
            )
            yield "restart_command", tuple(map(str, words))
        if (extra := self._get("extra_paths", list)) is not None:
            self._check(all(map(_is_path, extra)), "extra_paths", "a list of absolute paths")
            yield "extra_paths", tuple(map(paths.tidy, extra))
        if (wanted := self._get("check_inference", bool)) is not None:
            yield "check_inference", wanted

    def _get(self, key: str, kind: type) -> Any:
        """Return the value at a dotted key, or None. Raise if it is not of this type."""
        value: Any = self._data
        for name in key.split("."):
            self._check(value is None or isinstance(value, Mapping), key.partition(".")[0], "a dictionary")
            value = (value or {}).get(name)
        names = {str: "text", list: "a list", bool: "true or false"}
        self._check(value is None or isinstance(value, kind), key, names.get(kind, ""))
        return value

    def _port(self, value: Any, key: str) -> int:
        shown = repr(value) if _is_argument(value) else f"a value of type {type(value).__name__}"
        self._check(port := as_port(value), key, f"given in port numbers, not {shown}")
        return port or 0

    def _check(self, condition: object, key: str, expected: str) -> None:
        if not condition:
            raise Failure(Code.INVALID_INPUT, f"{self._source}: {key} must be {expected}")
