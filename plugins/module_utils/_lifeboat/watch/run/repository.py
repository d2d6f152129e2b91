"""Fetch the pinned ref into a local mirror.

ansible-pull takes it from there. Given the real URL, it would print a credential and put it on command lines,
and it would wait forever for a server that hangs.
"""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from pathlib import Path
from urllib.parse import unquote

from ...core.known_secrets import conceal, quoted
from . import process_group

BRANCH = "pinned"
_CREDENTIAL = re.compile(r"(?i)(https?://)([^/:]*)(?::([^/]*))?@([^/@]*(?:/.*)?)")
_CREDENTIAL_HELPER = '!f() { printf "username=%s\\npassword=%s\\n" "$LIFEBOAT_GIT_USER" "$LIFEBOAT_GIT_PASSWORD"; }; f'
_LOCAL_SECONDS = 60


class FetchError(Exception):
    """The pinned ref could not be fetched."""


def fetch(mirror: Path, url: str, ref: str, seconds: float) -> str:
    """Fetch a ref into the mirror as BRANCH, and return its commit. A damaged mirror is created again."""
    env = {"GIT_TERMINAL_PROMPT": "0"}
    options = ["-c", "gc.autoDetach=false"]
    if found := _CREDENTIAL.fullmatch(url):
        url, user, password = found[1] + found[4], unquote(found[2]), unquote(found[3] or "")
        conceal([user, password], public=url)
        env.update(LIFEBOAT_GIT_USER=user, LIFEBOAT_GIT_PASSWORD=password)
        # The empty value disables the user's own helpers, which would store the credential.
        options += ["-c", "credential.helper=", "-c", f"credential.helper={_CREDENTIAL_HELPER}"]
    if _is_damaged(mirror):
        shutil.rmtree(mirror, ignore_errors=True)
        _git(mirror, "init", "--quiet", "--bare")
    _git(mirror, *options, "fetch", "--quiet", "--no-tags", "--", url, ref, seconds=seconds, env=env)
    commit = _git(mirror, "rev-parse", "--verify", "FETCH_HEAD^{commit}")
    _git(mirror, "update-ref", f"refs/heads/{BRANCH}", commit)
    return commit


def _is_damaged(mirror: Path) -> bool:
    """Return whether the mirror is missing, or has files that would fail every fetch.

    A killed git leaves lock files, and a power cut leaves empty files.
    """
    files = [file for file in mirror.rglob("*") if file.is_file() and file.name != "FETCH_HEAD"]
    return not (mirror / "HEAD").exists() or any(file.suffix == ".lock" or not file.stat().st_size for file in files)


def _git(mirror: Path, *arguments: str, seconds: float = _LOCAL_SECONDS, env: dict[str, str] | None = None) -> str:
    """Run git on the mirror and return its output. Raise FetchError if it fails."""
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        options = {"env": {**os.environ, **(env or {}), "GIT_DIR": str(mirror)}, "stdout": stdout, "stderr": stderr}
        try:
            status = process_group.run(["git", *arguments], seconds, **options)
        except OSError as error:
            raise FetchError(f"git cannot be run: {error}") from error
        output, error_text = (os.pread(file.fileno(), 4096, 0).decode(errors="replace") for file in (stdout, stderr))
    if status != 0:
        raise FetchError(f"it gave no answer in {seconds:g} s" if status is None else quoted(error_text.strip()))
    return output.strip()
