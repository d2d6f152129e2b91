"""As a `preload`: a cap on a module's memory, and one on its processor time, which a busy machine does not use up."""

import resource


def install(mebibytes, seconds):
    resource.setrlimit(resource.RLIMIT_AS, (mebibytes << 20,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (seconds,) * 2)
