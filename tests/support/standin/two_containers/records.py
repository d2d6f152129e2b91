"""The records of a gateway of OpenShell 0.1, and the JSON in which its CLI shows them."""

from __future__ import annotations

import threading
import time
import uuid
from dataclasses import dataclass, field

from support.standin.records import NOT_FOUND, Refusal

_PROVISIONING = {
    **dict.fromkeys(("deadline", "timeout_time", "cleanup_completed_time", "cleanup_retry_time")),
    "cleanup_error": "",
    "driver_operation_pending": False,
}


@dataclass(eq=False)
class Record:
    name: str
    workspace: str
    image: str
    command: list
    tty: bool
    variables: dict
    labels: dict
    annotations: dict
    policy: dict
    providers: list
    restart_policy: str
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    settings: dict = field(default_factory=dict)
    # Each service's port and authorization mode.
    services: dict = field(default_factory=dict)
    phase: str = "Provisioning"
    reason: str = "Starting"
    message: str = "Container created"
    exit_code: int | None = None
    restart_count: int = 0
    provisioning: dict = field(default_factory=dict)
    # Each explicit start has a new one.
    generation: str = field(default_factory=lambda: uuid.uuid4().hex)
    version: int = 1
    created_at: str = field(default_factory=lambda: time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime()))
    lifecycle: threading.RLock = field(default_factory=threading.RLock)

    @property
    def failure(self):
        return f"{self.reason}: {self.message} while waiting"

    @property
    def has_main_process_ended(self):
        return self.phase == "Completed" or (self.phase, self.reason) == ("Error", "MainProcessFailed")

    @property
    def has_timed_out(self):
        return self.phase == "Error" and bool(self.provisioning.get("timeout_time"))

    @property
    def is_restarting(self):
        return self.phase == "Starting" and self.restart_count > 0 and self.exit_code is not None

    def row(self):
        ready = {"type": "Ready", "status": str(self.phase == "Ready"), "reason": self.reason, "message": self.message}
        accepted = {"type": "ConfigurationReady", "status": "True", "reason": "ConfigurationAccepted", "message": ""}
        return {
            **{key: getattr(self, key) for key in ("id", "name", "workspace", "labels", "created_at", "phase")},
            "annotations": {**self.annotations, "internal.openshell.ai/runtime-generation": self.generation},
            "resource_version": self.version,
            "current_policy_version": 1,
            "exit_code": self.exit_code,
            "endpoint_statuses": [],
            "conditions": [{**each, "last_transition_time": ""} for each in (accepted, ready)],
            "provisioning": {**_PROVISIONING, **self.provisioning},
        }


class Workspace:
    """The records of one workspace, with the interface of the 0.0 stand-in's."""

    def __init__(self, name, changed):
        self.name, self.changed = name, changed
        self.providers, self.settings, self.by_name = {}, {}, {}

    def all(self):
        return list(self.by_name.values())

    def find(self, name):
        return self.by_name.get(name)

    def require(self, name):
        if name not in self.by_name:
            raise Refusal("sandbox not found", NOT_FOUND)
        return self.by_name[name]
