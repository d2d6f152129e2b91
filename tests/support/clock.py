"""A clock for retry rules that moves only when it is slept on."""


class StillClock:
    def __init__(self):
        self.pauses = []

    def now(self):
        return sum(self.pauses)

    def sleep(self, seconds):
        self.pauses.append(seconds)
