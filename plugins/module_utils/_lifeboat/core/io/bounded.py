"""Limit how much is read of what other programs wrote. docs/limits.md gives the reason for each limit."""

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


def read_file(path: Path, limit: int) -> bytes:
    """Read a regular file of at most `limit` bytes.

    Raises OSError, also for a pipe or a device in the file's place, which could block a reader forever.
    """
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode):
            raise OSError(errno.EINVAL, "Not a regular file", str(path))
        # A read allocates all that it asks for, so the limit is asked for only if the file has more than it said.
        content = file.read(min(status.st_size, limit) + 1)
        if len(content) > status.st_size:
            content += file.read(limit + 1 - len(content))
    if len(content) > limit:
        raise limit_exceeded(str(path), limit)
    return content


def limit_exceeded(subject: str, limit: int, unit: str = "bytes") -> Failure:
    """Return the failure for a limit that can be reached in the middle of the work.

    Its hint does not claim that nothing was changed.
    """
    hint = "Fix what produced it, then run `ansible-playbook lifeboat.recovery.recover`."
    return Failure(Code.LIMIT_EXCEEDED, exceeded(subject, limit, unit).message, hint=hint)
