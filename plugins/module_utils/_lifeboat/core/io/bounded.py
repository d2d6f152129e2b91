"""Read what others wrote, up to a limit. docs/limits.md gives the reasons for each."""

from __future__ import annotations

import errno
import os
import stat
from pathlib import Path

from ..errors import Code, Failure
from ..limits import exceeded

REGISTRY_BYTES = 16 << 20
# A profile, a lock, a Shields record or a token.
SMALL_FILE_BYTES = 256 << 10
ENGINE_REPLY_BYTES = 64 << 20
# More than a backup may hold, since the engine also lists what is excluded.
CHANGES = 10_000_000
CHANGES_BYTES = 1 << 30
OUTPUT_BYTES = 16 << 20
HTTP_HEAD_BYTES = 64 << 10
PROFILE_VALUES = 20_000
PROFILE_DEPTH = 50
LISTED_SANDBOXES = 10_000


def read_file(path: Path, most: int) -> bytes:
    """Raises OSError. A pipe or a device in a file's place could keep a reader for ever."""
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise OSError(errno.EINVAL, "Not a regular file", str(path))
        content = file.read(most + 1)
    if len(content) > most:
        raise too_much(str(path), most)
    return content


def too_much(subject: str, most: int, unit: str = "bytes") -> Failure:
    """For what can be met in the middle of the work, when it may be untrue that nothing was changed."""
    hint = "Mend what produced it, then run `ansible-playbook lifeboat.recovery.recover`."
    return Failure(Code.LIMIT_EXCEEDED, exceeded(subject, most, unit).message, hint=hint)
