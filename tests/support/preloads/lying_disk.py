"""As a `preload`: a disk that gives back other bytes than it took."""

import os


def install(written, read):
    honest = os.pread
    os.pread = lambda *place: honest(*place).replace(written.encode(), read.encode())
