"""As a `preload`: a Python that says that it runs on macOS."""

import sys


def install():
    sys.platform = "darwin"
