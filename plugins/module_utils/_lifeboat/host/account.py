"""Look up the user that a call runs as: its name, directories and environment."""

from __future__ import annotations

import os
import pwd
import re
from pathlib import Path

from ..core.errors import Code, Failure

_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
# OpenShell's own variables stay out: they would choose another gateway, or write logs into parsed output.
_INHERITED = re.compile(r"XDG_\w+|LC_\w+|LANG|TMPDIR|SSL_CERT_(FILE|DIR)|(?i:(https?|no)_proxy)")


def _passwd_entry() -> pwd.struct_passwd:
    try:
        return pwd.getpwuid(os.geteuid())
    except KeyError:
        raise Failure(Code.PERMISSION_DENIED, f"user {os.geteuid()} has no passwd entry, and so no home") from None


def user_name() -> str:
    return _passwd_entry().pw_name


def home() -> Path:
    # Not $HOME or XDG: they differ between SSH, sudo and timers, which must all find one journal.
    return Path(_passwd_entry().pw_dir)


def state_directory() -> Path:
    return home() / ".local/state/lifeboat"


def search_path() -> str:
    """Return PATH with the user's own programs added, which it lacks under sudo, SSH or a timer."""
    return os.pathsep.join(filter(None, [os.environ.get("PATH"), str(home() / ".local/bin"), _SYSTEM_PATH]))


def nearest_existing(path: Path) -> Path:
    """Return the path if it can be seen, or else its nearest ancestor that can."""
    return next(place for place in (path, *path.parents) if os.path.lexists(place))


def owns(path: Path) -> bool:
    """Tell whether this user owns a path or, if it cannot be seen, the nearest directory above it."""
    return nearest_existing(path).lstat().st_uid == os.geteuid()


def unset_inherited_home() -> None:
    """Unset HOME and the XDG variables where they point to a directory that this user cannot write.

    Some ways to become a user keep the caller's variables, which would lead to the caller's files.
    """
    for name in ("HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME"):
        if name in os.environ and not os.access(nearest_existing(Path(os.environ[name]).absolute()), os.W_OK):
            del os.environ[name]
    os.environ.setdefault("HOME", str(home()))


def environment() -> dict[str, str]:
    """Return the environment for the user's programs that are run on the host."""
    inherited = {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)}
    runtime = inherited.pop("XDG_RUNTIME_DIR", "")
    for directory in (runtime, f"/run/user/{os.geteuid()}"):
        if os.path.isdir(directory) and owns(Path(directory)):
            inherited.setdefault("XDG_RUNTIME_DIR", directory)
    return {**inherited, "HOME": str(home()), "PATH": search_path()}
