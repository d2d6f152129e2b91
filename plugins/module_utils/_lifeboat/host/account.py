"""The user that a call runs as."""

from __future__ import annotations

import os
import pwd
from pathlib import Path

from ..core.errors import Code, Failure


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
