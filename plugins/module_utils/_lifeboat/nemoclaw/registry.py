"""Read NemoClaw's registry of sandboxes. It is never written."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ..core.errors import Code, Failure, host_io
from ..core.io import bounded
from ..core.parsing import typed
from ..host import account
from .package import Package, find_package, parse_release

_DEFAULT_GATEWAY_PORT = 8080
_UNSET_PORT = (None, 0, "0", "")
_GATEWAY_NAME = re.compile(r"nemoclaw(?:-([0-9]{1,5}))?")


def is_nemoclaw_gateway(name: str | None) -> bool:
    return bool(_GATEWAY_NAME.fullmatch(name or ""))


class RegistryEntry(NamedTuple):
    """One sandbox's entry in the registry. Each field is validated when it is used."""

    name: str
    fields: dict[str, Any]
    file: Path
    # The installed NemoClaw.
    package: Package | None = None

    def invalid(self, key: str, expected: str) -> Failure:
        """Return the failure for a field whose value is not what is `expected`."""
        value = self.fields.get(key)
        shown = "malformed, and so" if isinstance(value, (dict, list)) else f"{value!r}, which is"
        return Failure(Code.REGISTRY_INVALID, f"{self.file}: {key} of sandbox {self.name} is {shown} not {expected}")

    def port(self, key: str, default: int | None = None) -> int:
        """Return the port in a field, or `default` if it is unset. Raise if the result is not a port."""
        value = default if self.fields.get(key) in _UNSET_PORT else self.fields[key]
        if (port := as_port(value)) is None:
            raise self.invalid(key, "a port")
        return port

    def flag(self, key: str) -> bool:
        """Return a boolean field, which is False if it is unset."""
        value = self.fields.get(key) or False
        if not isinstance(value, bool):
            raise self.invalid(key, "true or false")
        return value

    @property
    def state_directory(self) -> Path:
        """Return the directory of NemoClaw's locks and Shields records."""
        return self.file.parent / "state"

    @property
    def agent(self) -> str:
        if not isinstance(agent := self.fields.get("agent"), (str, type(None))):
            raise self.invalid("agent", "an agent's name")
        return agent or "openclaw"

    @property
    def gateway_port(self) -> int:
        if self.fields.get("gatewayPort") not in _UNSET_PORT:
            return self.port("gatewayPort")
        named = _GATEWAY_NAME.fullmatch(str(self.fields.get("gatewayName") or "nemoclaw"))
        if not named or not (port := as_port(named[1] or _DEFAULT_GATEWAY_PORT)):
            raise self.invalid("gatewayName", "the name of a NemoClaw gateway")
        return port

    @property
    def gateway(self) -> str:
        return "nemoclaw" if self.gateway_port == _DEFAULT_GATEWAY_PORT else f"nemoclaw-{self.gateway_port}"

    @property
    def gateway_state_directory(self) -> Path:
        """Return the directory in which NemoClaw keeps the `openshell.db` of this sandbox's gateway."""
        if (directory := self.fields.get("openshellGatewayStateDir")) in (None, ""):
            suffix = "" if self.gateway_port == _DEFAULT_GATEWAY_PORT else f"-{self.gateway_port}"
            # NemoClaw ignores XDG_STATE_HOME here.
            return account.home() / f".local/state/nemoclaw/openshell-docker-gateway{suffix}"
        if not isinstance(directory, str) or not re.fullmatch("/[^\0\ud800-\udfff]*", directory):
            raise self.invalid("openshellGatewayStateDir", "an absolute path")
        return Path(directory)

    @property
    def fingerprint(self) -> str | None:
        """Return the SHA-256, in hex, of the only sandbox ID that NemoClaw accepts under this name."""
        if not isinstance(fingerprint := self.fields.get("lifecycleLiveIdentityFingerprint"), (str, type(None))):
            raise self.invalid("lifecycleLiveIdentityFingerprint", "a checksum")
        return fingerprint or None

    @property
    def image_release(self) -> tuple[int, ...] | None:
        """Return the release of NemoClaw that made the sandbox's image. None is recorded for a user's own image."""
        return parse_release(self.fields.get("nemoclawVersion"))

    def is_at_least(self, release: tuple[int, ...]) -> bool:
        """Return whether NemoClaw is known to be this release or later: the installed one, or else the image's."""
        known = (self.package.version if self.package else None) or self.image_release
        return known is not None and known >= release

    @property
    def is_placeholder(self) -> bool:
        """Return whether onboarding is unfinished, though it may have created the sandbox."""
        return self.fields.get("pendingRouteReservation") is True or bool(self.fields.get("pendingCreateIdentity"))

    def command(self, *words: str) -> list[str]:
        """Return a `nemoclaw` command for this sandbox. The CLI finds a sandbox only under its gateway's port."""
        port = [] if self.gateway == "nemoclaw" else ["env", f"NEMOCLAW_GATEWAY_PORT={self.gateway_port}"]
        return [*port, "nemoclaw", self.name, *words]

    def check_recoverable(self) -> None:
        """Raise if onboarding is unfinished, or if the sandbox's driver runs no containers on this host."""
        if self.flag("pendingRouteReservation") or self.is_placeholder:
            message = f"the onboarding of sandbox {self.name} has not finished"
            raise Failure(Code.REGISTRY_INVALID, message, hint="Finish it with `nemoclaw onboard --resume`.")
        if str(self.fields.get("openshellDriver") or "docker").strip().lower() not in ("docker", "vm", "podman"):
            raise self.invalid("openshellDriver", "a driver that runs containers on this host")


def _is_port_number(value: Any) -> bool:
    is_number = isinstance(value, (int, float)) and not isinstance(value, bool)
    return is_number and 0 < value < 65536 and value % 1 == 0


def as_port(value: Any) -> int | None:
    """Return a number or a string of digits as a port, or None if it is not a valid one."""
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,5}", value.strip()):
        value = int(value.strip())
    return int(value) if _is_port_number(value) else None


@dataclass
class Registry:
    """The entries in the registries of all gateways. A damaged file or entry does not affect the others."""

    entries: list[RegistryEntry] = field(default_factory=list)
    # Each fault, with the name of the sandbox that it hides, or None if it may hide any.
    faults: list[tuple[str | None, Failure]] = field(default_factory=list)

    @classmethod
    def read(cls, root: Path) -> Registry:
        """Read every registry file under NemoClaw's directory, and collect the errors in `faults`."""
        registry = cls()
        with host_io(f"read NemoClaw's registry in {root}"):
            files = [root / "sandboxes.json", *sorted(root.glob("gateways/[0-9]*/sandboxes.json"))]
        found: dict[tuple[str, str], RegistryEntry] = {}
        package = find_package(root)
        for file in files:
            try:
                # An entry under its gateway's own port replaces the older one in the default file.
                found.update(registry._valid_entries(file, package))
            except Failure as failure:
                registry.faults.append((None, failure))
        registry.entries = list(found.values())
        return registry

    def _valid_entries(self, file: Path, package: Package | None) -> Iterator[tuple[tuple[str, str], RegistryEntry]]:
        """Yield each valid entry of a file with its name and gateway, and add the others to `faults`."""
        for name, fields in _entries_of(file).items():
            try:
                if not isinstance(fields, dict) or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,199}", name):
                    raise Failure(Code.REGISTRY_INVALID, f"{file}: the entry {name!r} is not a sandbox's")
                entry = RegistryEntry(name, fields, file, package)
                yield (name, entry.gateway), entry
            except Failure as failure:
                self.faults.append((name, failure))

    def find(self, name: str, gateway: str | None) -> RegistryEntry | None:
        """Return a sandbox's entry, or None. Raise if the name is ambiguous, or if damage may be hiding the entry."""
        matches = [entry for entry in self.entries if entry.name == name and gateway in (None, entry.gateway)]
        if len(matches) > 1:
            listed = ", ".join(sorted(entry.gateway for entry in matches))
            raise Failure(Code.SANDBOX_AMBIGUOUS, f"{name} is on gateways {listed}", hint="Set `gateway`.")
        if not matches and (gateway is None or is_nemoclaw_gateway(gateway)):
            for hidden, failure in self.faults:
                if hidden in (None, name):
                    raise failure
        return matches[0] if matches else None


def _entries_of(file: Path) -> dict[str, Any]:
    """Return a registry file's raw entries by name. A missing file has none."""
    with host_io(f"read {file}"):
        try:
            text = bounded.read_file(file, bounded.REGISTRY_BYTES)
        except FileNotFoundError:
            return {}
    try:
        registry = typed.parse(text)
    except ValueError as error:
        raise Failure(Code.REGISTRY_INVALID, f"{file} is not valid JSON: {error}") from error
    entries = registry.get("sandboxes") if isinstance(registry, dict) else False
    if entries is None or entries == []:
        return {}
    if not isinstance(entries, dict):
        raise Failure(Code.REGISTRY_INVALID, f"{file} does not map `sandboxes` to an object for each name")
    if len(entries) > bounded.LISTED_SANDBOXES:
        raise bounded.limit_exceeded(str(file), bounded.LISTED_SANDBOXES, "sandboxes")
    return entries
