"""Time a playbook from the start of its first task to the result of its last. Tasks named `warm-up` do not count."""

import json
import os
import time

from ansible.plugins.callback import CallbackBase


class CallbackModule(CallbackBase):
    CALLBACK_VERSION, CALLBACK_TYPE, CALLBACK_NAME = 2.0, "aggregate", "stopwatch"
    _began = None

    def v2_playbook_on_task_start(self, task, is_conditional):
        if task.name != "warm-up" and self._began is None:
            self._began = time.monotonic()

    def v2_runner_on_ok(self, result):
        if self._began is None:
            return
        figures = {"total": time.monotonic() - self._began, "began": self._began, "result": result._result}
        with open(os.environ["STOPWATCH_FILE"], "w") as file:
            json.dump(figures, file, default=str)
