"""Export a backup for sharing: one tar.gz, without credentials and without files that could not be inspected."""

from __future__ import annotations

import hashlib
import io
import json
import re
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

from ...core.credentials import Cleaner, is_secret_name
from ...core.text import REDACTED, printable
from ..format.manifest import DEFINITION_FILE, FORMAT
from ..format.reader import MANIFEST_FILE, SETTINGS_FILE, Backup
from ..format.sink import SUMS_FILE
from ..restore.subset import content_of
from ..sqlite import databases
from ..tar.tarstream import Entry

# These files hold little but credentials, in forms that no pattern would recognise.
_CREDENTIAL_FILES = re.compile(
    r"/(?:credentials?|secrets?|identity|devices|pairing|whatsapp|weixin|\.ssh|\.gnupg|\.aws|\.kube|openshell/auth)/"
    r"|/(?:(?:chatgpt-)?auth(?:-profiles)?\.json|\.netrc|\.pgpass|\.git-credentials|\.htpasswd|g?shadow-?|id_\w+)"
    r"(?:\.(?:bak|old|orig|[0-9]+)|~)?$"
    r"|\.(?:key|pem|p12|pfx|jks|jwt|keystore)$",
    re.IGNORECASE,
)
_ENV_FILES = re.compile(r"\.env(?:\.[^/]*)?$")
# A module or a note may be about tokens, and hold none.
_CODE_AND_PROSE = re.compile(r"(?:.*\.)?(?:[cm]?js|tsx?|py|go|rs|sh|map|md|html|css)")
_SETTINGS_SHOWN = ("Image", "Name", "Created", "State", "RestartCount", "Driver", "Platform", "Mounts")


def prepare_export(backup: Backup) -> Export:
    """Read a backup to find its credentials, and return an export that removes them wherever they appear."""
    cleaner = Cleaner()
    config = backup.container.raw.get("Config") or {}
    variables = [entry.partition("=")[::2] for entry in config.get("Env") or ()]
    # OpenShell 0.1 keeps a sandbox's variables out of its container.
    definition = json.loads(backup.attachment(DEFINITION_FILE) or "{}")
    variables += ((definition.get("launch") or {}).get("variables") or {}).items()
    cleaner.learn(value for name, value in variables if is_secret_name(name))
    for entry in _entries(backup):
        if (text := _text_of(entry)) is None:
            continue
        # Cleaning a file also teaches the cleaner the secrets in it.
        cleaner.file(text)
        if _is_credential(entry.path) and len(text.split()) == 1:
            cleaner.learn([text.strip()])
    return Export(backup, cleaner)


def _entries(backup: Backup) -> Iterator[Entry]:
    for part in backup.manifest.parts:
        yield from backup.entries(part)


class Export:
    """A redacted copy of a backup, ready to be written. `prepare_export` makes one."""

    def __init__(self, backup: Backup, cleaner: Cleaner) -> None:
        self._backup = backup
        self._cleaner = cleaner
        self.name = f"{backup.id.partition('Z')[0]}Z-export"
        self.lists: dict[str, list[Any]] = {"removed": [], "redacted": [], "not_inspected": []}

    def write(self, file: IO[bytes]) -> None:
        """Write the tar.gz, and fill in `lists` with what was removed, redacted or not inspected."""
        with tarfile.open(fileobj=file, mode="w|gz") as tar:
            for entry in _entries(self._backup):
                path = printable(self._cleaner.text(entry.path))
                if entry.info.isreg() and (content := self._cleaned(entry, path)) is not None:
                    self._add(tar, f"files{path}", content, entry.info)
                elif entry.info.isdir() or entry.info.issym():
                    self._add(tar, f"files{path}", b"", entry.info)
                elif not entry.info.isreg():
                    self.lists["not_inspected"].append({"path": path, "reason": "hard-link-or-special"})
            self._add(tar, SETTINGS_FILE, _as_json(self._settings()))
            known = {key: getattr(self._backup.manifest, key) for key in ("id", "created", "image_id", "consistency")}
            manifest = _as_json({"format": FORMAT, "redacted": True, **known, "export": self.lists})
            self._add(tar, MANIFEST_FILE, manifest)
            self._add(tar, SUMS_FILE, f"{hashlib.sha256(manifest).hexdigest()}  {MANIFEST_FILE}\n".encode())

    def _cleaned(self, entry: Entry, path: str) -> bytes | None:
        """Return a file's redacted content, or None if the file is left out."""
        if _is_credential(entry.path):
            self.lists["removed"].append(path)
            return None
        if (text := _text_of(entry)) is None:
            self.lists["not_inspected"].append({"path": path, "reason": _why_not_text(entry)})
            return None
        cleaning = self._cleaner.variables if _ENV_FILES.search(entry.path) else self._cleaner.file
        if (clean := cleaning(text)) != text:
            self.lists["redacted"].append(path)
        return clean.encode(errors="replace")

    def _settings(self) -> Any:
        """Return the container's settings for the export.

        Any variable, argument or label can be a password, so only the names of variables and labels are included.
        """
        raw = self._backup.container.raw
        config = raw.get("Config") or {}
        state = raw.get("State") or {}
        names = {
            "Env": [entry.partition("=")[0] for entry in config.get("Env") or ()],
            "Labels": config.get("Labels") or (),
        }
        shown = {key: raw.get(key) for key in _SETTINGS_SHOWN}
        shown["State"] = {key: value for key, value in state.items() if key != "Health"}
        return self._cleaner.data(
            {**shown, "Config": {key: dict.fromkeys(each, REDACTED) for key, each in names.items()}}
        )

    def _add(self, tar: tarfile.TarFile, name: str, content: bytes, model: tarfile.TarInfo | None = None) -> None:
        info = tarfile.TarInfo(f"{self.name}/{name}")
        if model and model.issym():
            # A link could lead whoever unpacks this to write elsewhere.
            content = self._cleaner.text(model.linkname).encode(errors="replace")
            info.name = f"{info.name}.symlink"
        elif model:
            info.type = model.type
            info.mode = model.mode & 0o777
            info.uid, info.gid = model.uid, model.gid
            info.mtime = max(0, model.mtime)
        info.size = len(content)
        tar.addfile(info, io.BytesIO(content))


def _is_credential(path: str) -> bool:
    name = path.rpartition("/")[2]
    stem, _separator, extension = name.lstrip(".").partition(".")
    return bool(_CREDENTIAL_FILES.search(path)) or (is_secret_name(stem) and not _CODE_AND_PROSE.fullmatch(extension))


def _text_of(entry: Entry) -> str | None:
    with suppress(UnicodeError):
        if (content := content_of(entry)) is not None and b"\0" not in content:
            return content.decode("utf-8-sig")
    return None


def _why_not_text(entry: Entry) -> str:
    if databases.is_database(databases.head_of(entry)):
        return "database"
    return "too-large" if content_of(entry) is None else "binary"


def _as_json(value: Any) -> bytes:
    return json.dumps(value, indent=1).encode() + b"\n"
