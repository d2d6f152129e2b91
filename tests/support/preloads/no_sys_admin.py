"""As a `preload`: root without CAP_SYS_ADMIN, who needs a helper container as an ordinary user does."""

import ctypes
import os

_VERSION_3, _SYS_ADMIN = 0x20080522, 21


def install():
    libc = ctypes.CDLL(None, use_errno=True)
    # The effective, permitted and inheritable sets, in two halves.
    header, sets = (ctypes.c_uint32 * 2)(_VERSION_3, 0), (ctypes.c_uint32 * 6)()
    libc.capget(header, sets)
    sets[0] &= ~(1 << _SYS_ADMIN)
    if libc.capset(header, sets):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
