"""Fetch the pinned ref into a local mirror.

ansible-pull takes it from there. Given the real URL, it would print a credential and put it on command lines,
and it would wait for ever for a server that hangs.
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
_HELPER = '!f() { printf "username=%s\\npassword=%s\\n" "$LIFEBOAT_GIT_USER" "$LIFEBOAT_GIT_PASSWORD"; }; f'
_LOCAL_SECONDS = 60


class Unreachable(Exception):
    pass


def fetch(mirror: Path, url: str, ref: str, seconds: float) -> str:
    """The commit that the ref names now, which the mirror then has as BRANCH."""
    env, options = {"GIT_TERMINAL_PROMPT": "0"}, ["-c", "gc.autoDetach=false"]
    if found := _CREDENTIAL.fullmatch(url):
        url, user, password = found[1] + found[4], unquote(found[2]), unquote(found[3] or "")
        conceal([user, password], public=url)
        env.update(LIFEBOAT_GIT_USER=user, LIFEBOAT_GIT_PASSWORD=password)
        # The empty one drops the user's own helpers, which would store the credential.
        options += ["-c", "credential.helper=", "-c", f"credential.helper={_HELPER}"]
    if _is_damaged(mirror):
        shutil.rmtree(mirror, ignore_errors=True)
        _git(mirror, "init", "--quiet", "--bare")
    _git(mirror, *options, "fetch", "--quiet", "--no-tags", "--", url, ref, seconds=seconds, env=env)
    commit = _git(mirror, "rev-parse", "--verify", "FETCH_HEAD^{commit}")
    _git(mirror, "update-ref", f"refs/heads/{BRANCH}", commit)
    return commit


def _is_damaged(mirror: Path) -> bool:
    """A git that was killed leaves locks, and a power cut leaves empty files. Either would fail every later fetch."""
    files = [file for file in mirror.rglob("*") if file.is_file() and file.name != "FETCH_HEAD"]
    return not (mirror / "HEAD").exists() or any(file.suffix == ".lock" or not file.stat().st_size for file in files)


def _git(mirror: Path, *arguments: str, seconds: float = _LOCAL_SECONDS, env: dict[str, str] | None = None) -> str:
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        setting = {"env": {**os.environ, **(env or {}), "GIT_DIR": str(mirror)}, "stdout": stdout, "stderr": stderr}
        try:
            status = process_group.run(["git", *arguments], seconds, **setting)
        except OSError as error:
            raise Unreachable(f"git cannot be run: {error}") from error
        said, complaint = (os.pread(file.fileno(), 4096, 0).decode(errors="replace") for file in (stdout, stderr))
    if status != 0:
        raise Unreachable(f"it gave no answer in {seconds:g} s" if status is None else quoted(complaint.strip()))
    return said.strip()
