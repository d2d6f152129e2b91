"""As a `preload`: a file system whose clock has stood still since `tick`, so that later writes get the same ctime."""

import os
import time


class _Status:
    def __init__(self, real, tick):
        self._real, self.st_ctime_ns = real, min(real.st_ctime_ns, tick)

    def __getattr__(self, name):
        return getattr(self._real, name)


def install(tick, is_now):
    """With `is_now`, the module runs within that tick too."""
    for name in ("lstat", "fstat"):
        real = getattr(os, name)
        setattr(os, name, lambda *arguments, real=real, **options: _Status(real(*arguments, **options), tick))
    if is_now:
        time.time_ns = lambda: tick + 1_000_000
