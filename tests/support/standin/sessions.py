"""Knows whose supervisor is connected, from the engine's events and logs: containers may have no route to us."""

from __future__ import annotations

import calendar
import contextlib
import json
import threading
import time
from dataclasses import dataclass, field

import docker.errors
from support.standin import phases

# Errors of the HTTP library are OSErrors.
ENGINE_ERRORS = (docker.errors.DockerException, OSError)


@dataclass(eq=False)
class Session:
    """One run of one container."""

    sandbox_id: str
    container_id: str
    # The user's variables, which a supervisor takes from its own container and gives to every exec.
    variables: dict = field(default_factory=dict)
    ended: threading.Event = field(default_factory=threading.Event)


class Sessions:
    def __init__(self, client, records, labels):
        self._client = client
        self._records = records
        self._by_container = {}
        self._connected = {}
        self._closed = False
        self._labels = labels
        self._subscribe()
        threading.Thread(target=self._follow_engine, daemon=True).start()

    def _subscribe(self):
        self._events = self._client.events(decode=True, filters={"label": self._labels, "event": ["start", "die"]})
        for row in self._client.containers(filters={"label": self._labels, "status": ["running", "paused"]}):
            self._begin(row["Labels"]["openshell.ai/sandbox-id"], row["Id"])

    def _follow_engine(self):
        """Follow the engine's events. They end when it goes down, and so does every container."""
        while not self._closed:
            with contextlib.suppress(*ENGINE_ERRORS):
                self._follow_events()
                while self._by_container and not self._closed:
                    self.end(self._by_container.popitem()[1])
                time.sleep(0.1)
                if not self._closed:
                    self._subscribe()

    def of(self, sandbox_id) -> Session | None:
        return self._connected.get(sandbox_id)

    def end(self, session):
        with self._records.changed:
            session.ended.set()
            if self.of(session.sandbox_id) is session:
                del self._connected[session.sandbox_id]
                if record := self._records.get(session.sandbox_id):
                    self._records.set_phase(record, phases.after_disconnect(record.phase))

    def close(self):
        with self._records.changed:
            self._closed = True
            self._connected.clear()
            for session in self._by_container.values():
                session.ended.set()
        with contextlib.suppress(*ENGINE_ERRORS):
            self._events.close()

    def _follow_events(self):
        for event in self._events:
            actor = event["Actor"]
            with self._records.changed:
                if self._closed:
                    return
                if previous := self._by_container.pop(actor["ID"], None):
                    self.end(previous)
                if event["Action"] == "start":
                    self._begin(actor["Attributes"]["openshell.ai/sandbox-id"], actor["ID"])

    def _begin(self, sandbox_id, container_id):
        session = self._by_container[container_id] = Session(sandbox_id, container_id)
        threading.Thread(target=self._follow_log, args=[session], daemon=True).start()

    def _follow_log(self, session):
        with contextlib.suppress(*ENGINE_ERRORS):
            container = self._client.inspect_container(session.container_id)
            state, env = container["State"], dict(entry.split("=", 1) for entry in container["Config"]["Env"])
            session.variables = json.loads(env.get("OPENSHELL_USER_ENVIRONMENT", "{}"))
            # The start time is stamped after the process begins, so only the last exit safely precedes the login.
            since = _timestamp(state["FinishedAt"]) if state["Running"] else _timestamp(state["StartedAt"]) - 0.2
            lines = self._client.logs(session.container_id, stream=True, follow=True, since=since)
            logged_in = False
            with contextlib.closing(lines):
                for line in lines:
                    if line.startswith(b"supervisor session "):
                        self._connect(session, token_digest=line.split()[2].decode())
                        if not self._records.error_is_final:
                            return
                        logged_in = True
                    # The last line of the run before can be stamped later than that run's exit.
                    elif logged_in and line.startswith(b"main process "):
                        self._report_exit(session)
                        return

    def _report_exit(self, session):
        with self._records.changed:
            record = self._records.get(session.sandbox_id)
            if self._closed or not record:
                return
            # A start ignores the run that was stopped before it. Otherwise only the run that is known counts.
            if record.instance and (record.instance is session) == (record.phase == "Starting"):
                return
            self._records.set_phase(record, phases.after_main_process_exit(record.phase), phases.MAIN_PROCESS_EXITED)

    def _connect(self, session, token_digest):
        with self._records.changed:
            record = self._records.get(session.sandbox_id)
            if session.ended.is_set() or not record or record.token_digest != token_digest:
                return
            if displaced := self.of(record.id):
                displaced.ended.set()
            self._connected[record.id] = session
            self._records.set_phase(record, phases.after_connect(record.phase))
            if record.phase == "Ready":
                record.instance = session


def _timestamp(text):
    if text.startswith("0001"):
        return None
    whole, _, fraction = text.rstrip("Z").partition(".")
    return calendar.timegm(time.strptime(whole, "%Y-%m-%dT%H:%M:%S")) + float(f"0.{fraction}0")
