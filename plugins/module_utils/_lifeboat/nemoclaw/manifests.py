"""Agent manifests: the built-in ones, the installed NemoClaw's, and a user's own, all in NemoClaw's format."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ..core import bounded, paths, private_packages, typed
from ..core.errors import Code, Failure, host_io
from . import shipped_state
from .registry import as_port

try:
    with private_packages.on_path():
        import yaml
except ImportError:
    CAN_READ_YAML = False
else:
    CAN_READ_YAML = True


@dataclass(frozen=True)
class Manifest:
    source: str = "built in"
    # A terminal agent has no process of its own to keep up, and no ports.
    is_terminal: bool = False
    # The primary one comes first.
    forward_ports: tuple[int, ...] = (18789,)
    health_port: int | None = None
    health_path: str = "/health"
    config_dir: str = "/sandbox/.openclaw"
    # As the manifest spells them. They are checked where they are used, so that a fault in them costs nothing else.
    state_dirs: tuple[Any, ...] = ()
    state_files: tuple[Any, ...] = ()
    # The rest is not in NemoClaw's files.
    restart_command: tuple[str, ...] = ()
    extra_paths: tuple[str, ...] = ()
    check_inference: bool = True


_OPENCLAW_RESTART = (
    "env -u OPENCLAW_HOME -u OPENCLAW_STATE_DIR -u OPENCLAW_CONFIG_PATH NEMOCLAW_OPENCLAW_HOST_RESTART=1 "
    "openclaw gateway restart --safe --skip-deferral --json"
)
BUILT_IN = {
    "openclaw": Manifest(restart_command=tuple(_OPENCLAW_RESTART.split()), **shipped_state.OPENCLAW),
    "hermes": Manifest(
        forward_ports=(18789, 8642),
        health_port=8642,
        config_dir="/sandbox/.hermes",
        restart_command=("hermes", "gateway", "restart"),
        # Hermes refuses to start on a configuration that this does not match.
        extra_paths=("/etc/nemoclaw/hermes.config-hash",),
        **shipped_state.HERMES,
    ),
    "langchain-deepagents-code": Manifest(
        is_terminal=True, forward_ports=(), config_dir="/sandbox/.deepagents", **shipped_state.DEEP_AGENTS
    ),
    "pi": Manifest(is_terminal=True, forward_ports=(), config_dir="/sandbox/.pi/agent", **shipped_state.PI),
}


def read(file: Path) -> Any:
    with host_io(f"read the profile {file}"):
        text = bounded.read_file(file, bounded.SMALL_FILE_BYTES)
    try:
        return typed.parse(text)
    except ValueError as not_json:
        if not CAN_READ_YAML:
            hint = "Install PyYAML (python3-yaml) on the target, or give the profile as JSON or as a dictionary."
            raise Failure(Code.INVALID_INPUT, f"{file} is not JSON, and PyYAML is missing", hint=hint) from not_json
    return _load_yaml(text, file)


def parse_yaml(text: bytes) -> Any:
    """Raises ValueError."""
    try:
        if CAN_READ_YAML:
            return _load_yaml(text, Path("it"))
    except Failure as failure:
        raise ValueError(failure.message) from failure
    raise ValueError("PyYAML is missing")


def as_yaml(data: Any) -> bytes:
    return yaml.safe_dump(data, sort_keys=False, allow_unicode=True).encode()


def _load_yaml(text: bytes, file: Path) -> Any:
    try:
        _check_extent(text, file)
        return yaml.safe_load(text)
    # PyYAML lets Python's own errors through, for a date such as 2026-13-01 or a tag that does not fit its value.
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, TypeError, OverflowError) as error:
        line = getattr(getattr(error, "problem_mark", None), "line", None)
        where = "" if line is None else f" at line {line + 1}"
        raise Failure(Code.INVALID_INPUT, f"{file} is not valid YAML{where}") from error


def _check_extent(text: bytes, file: Path) -> None:
    """Count the values as if each alias were written out: a few lines of aliases can stand for billions."""
    count = 0
    sizes: dict[str, int] = {}
    enclosing: list[tuple[str, int]] = []
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            enclosing.append((str(event.anchor), count))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = enclosing.pop()
            sizes[anchor] = count - before
        if isinstance(event, yaml.NodeEvent):
            count += sizes.get(str(event.anchor), 1) if isinstance(event, yaml.AliasEvent) else 1
        if count > bounded.PROFILE_VALUES:
            raise bounded.too_much(f"{file}, with its aliases written out,", bounded.PROFILE_VALUES, "values")
        if len(enclosing) > bounded.PROFILE_DEPTH:
            raise bounded.too_much(str(file), bounded.PROFILE_DEPTH, "levels of nesting")


def overlaid(base: Manifest, data: Any, source: str) -> Manifest:
    """What `data` leaves out stays as in `base`. Keys that mean nothing here are passed over."""
    if not isinstance(data, Mapping):
        raise Failure(Code.INVALID_INPUT, f"{source} must be a dictionary of an agent's settings")
    return replace(base, source=source, **dict(_Reader(data, source).settings()))


def _is_word(value: Any) -> bool:
    if isinstance(value, str):
        return not re.search("[\0\ud800-\udfff]", value)
    return isinstance(value, (int, float)) and not isinstance(value, bool) and abs(value) < 1e18


def _is_path(value: Any) -> bool:
    return isinstance(value, str) and _is_word(value) and value.startswith("/")


class _Reader:
    def __init__(self, data: Mapping[str, Any], source: str) -> None:
        self._data, self._source = data, source

    def settings(self) -> Iterator[tuple[str, Any]]:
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
        if folder := self._get("config.dir", str):
            self._check(_is_path(folder), "config.dir", "an absolute path")
            yield "config_dir", paths.tidy(folder)
        for key in ("state_dirs", "state_files"):
            if (entries := self._get(key, list)) is not None:
                yield key, tuple(entries)
        if (words := self._get("restart_command", list)) is not None:
            self._check(all(map(_is_word, words)), "restart_command", "a list of text; quote words such as on and null")
            yield "restart_command", tuple(map(str, words))
        if (extra := self._get("extra_paths", list)) is not None:
            self._check(all(map(_is_path, extra)), "extra_paths", "a list of absolute paths")
            yield "extra_paths", tuple(map(paths.tidy, extra))
        if (wanted := self._get("check_inference", bool)) is not None:
            yield "check_inference", wanted

    def _get(self, key: str, kind: type) -> Any:
        value: Any = self._data
        for name in key.split("."):
            self._check(value is None or isinstance(value, Mapping), key.partition(".")[0], "a dictionary")
            value = (value or {}).get(name)
        names = {str: "text", list: "a list", bool: "true or false"}
        self._check(value is None or isinstance(value, kind), key, names.get(kind, ""))
        return value

    def _port(self, value: Any, key: str) -> int:
        shown = repr(value) if _is_word(value) else f"a value of type {type(value).__name__}"
        self._check(port := as_port(value), key, f"given in port numbers, not {shown}")
        return port or 0

    def _check(self, holds: object, key: str, expected: str) -> None:
        if not holds:
            raise Failure(Code.INVALID_INPUT, f"{self._source}: {key} must be {expected}")
