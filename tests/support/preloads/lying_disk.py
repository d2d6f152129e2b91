"""As a `preload`: a disk under the store that gives back other bytes than it took."""

import os


def install(written, read):
    honest = os.pread

    def lying(descriptor, *place):
        data = honest(descriptor, *place)
        is_in_store = "/.partial" in os.readlink(f"/proc/self/fd/{descriptor}")
        return data.replace(written.encode(), read.encode()) if is_in_store else data

    os.pread = lying
