"""As a `preload`: the module's own view of the date is off by so many seconds. The machine's is not touched."""

import datetime
import sys
import time

DAY = 86400


def install(seconds):
    true_time = time.time

    class Shifted(datetime.datetime):
        @classmethod
        def now(cls, tz=None):
            return cls.fromtimestamp(time.time(), tz)

    time.time = lambda: true_time() + seconds
    for name, module in list(sys.modules.items()):
        if "._lifeboat." in name and getattr(module, "datetime", None) is datetime.datetime:
            module.datetime = Shifted


def shift(lifeboat, days):
    lifeboat.preload = [__name__, days * DAY]
