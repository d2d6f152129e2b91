"""The user that a call runs as."""

from __future__ import annotations

import os
import pwd
import re
from pathlib import Path

from ..core.errors import Code, Failure

_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
# OpenShell's own variables stay out: they would choose another gateway, or write logs into parsed output.
_INHERITED = re.compile(r"XDG_\w+|LC_\w+|LANG|TMPDIR|SSL_CERT_(FILE|DIR)|(?i:(https?|no)_proxy)")


def _entry() -> pwd.struct_passwd:
    try:
        return pwd.getpwuid(os.geteuid())
    except KeyError:
        raise Failure(Code.PERMISSION_DENIED, f"user {os.geteuid()} has no passwd entry, and so no home") from None


def user_name() -> str:
    return _entry().pw_name


def home() -> Path:
    # Not $HOME or XDG: they differ between SSH, sudo and timers, which must all find one journal.
    return Path(_entry().pw_dir)


def state_folder() -> Path:
    return home() / ".local/state/lifeboat"


def search_path() -> str:
    """Under sudo, SSH or a timer, PATH lacks the user's own programs."""
    return os.pathsep.join(filter(None, [os.environ.get("PATH"), str(home() / ".local/bin"), _SYSTEM_PATH]))


def nearest_existing(path: Path) -> Path:
    return next(place for place in (path, *path.parents) if os.path.lexists(place))


def owns(path: Path) -> bool:
    """Whether a path, or where none can be seen the nearest folder above it, belongs to this user."""
    return nearest_existing(path).lstat().st_uid == os.geteuid()


def shed_inherited_home() -> None:
    """Some ways to become a user keep the caller's variables, which would lead to the caller's files."""
    for name in ("HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME"):
        if name in os.environ and not os.access(nearest_existing(Path(os.environ[name]).absolute()), os.W_OK):
            del os.environ[name]
    os.environ.setdefault("HOME", str(home()))


def environment() -> dict[str, str]:
    """For the user's programs that are run on the host."""
    inherited = {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)}
    runtime = inherited.pop("XDG_RUNTIME_DIR", "")
    for folder in (runtime, f"/run/user/{os.geteuid()}"):
        if os.path.isdir(folder) and owns(Path(folder)):
            inherited.setdefault("XDG_RUNTIME_DIR", folder)
    return {**inherited, "HOME": str(home()), "PATH": search_path()}
