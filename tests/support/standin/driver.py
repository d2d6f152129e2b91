"""Follows, stops and starts containers with the blind spots of OpenShell's Docker driver.

The poll follows the oldest of a sandbox's containers; everything else takes the newest.
"""

import contextlib
import threading
import weakref
from typing import NamedTuple

from support.standin import phases
from support.standin.records import INTERNAL, NOT_FOUND, WRONG_STATE, Refusal
from support.standin.sessions import ENGINE_ERRORS, Sessions

POLL_SECONDS = 2
RECONCILE_SECONDS = 60
DRIVERS = weakref.WeakSet()


class Snapshot(NamedTuple):
    container_id: str
    name: str
    state: str


def poll_all():
    """Make every running gateway of this process poll now, and return when they have."""
    for driver in list(DRIVERS):
        with contextlib.suppress(*ENGINE_ERRORS):
            driver.poll()


class Driver:
    def __init__(self, client, records, namespace):
        self._client = client
        self._records = records
        self._labels = ["openshell.ai/managed-by=openshell", f"openshell.ai/sandbox-namespace={namespace}"]
        self._starting = set()
        self._exit_before_start = {}
        self._closed = threading.Event()
        self._polling = threading.Lock()
        self.sessions = Sessions(client, records, self._labels)
        self._resume()
        self.reconcile()
        self._polled = self._oldest()
        for sandbox_id, snapshot in self._polled.items():
            self._apply(sandbox_id, snapshot)
        self._loops = [self._repeat(POLL_SECONDS, self.poll), self._repeat(RECONCILE_SECONDS, self.reconcile)]
        DRIVERS.add(self)

    def close(self, clean=False):
        """Shut down. A clean shutdown stops containers and keeps the phases, so that the next start resumes them."""
        self._closed.set()
        self.sessions.close()
        for loop in self._loops:
            loop.join()
        if clean:
            for container_id in self._running_at_shutdown():
                with contextlib.suppress(*ENGINE_ERRORS):
                    self._client.stop(container_id, timeout=10)

    def delete(self, record, lingers):
        with record.lifecycle:
            self._records.set_phase(record, "Deleting")
            if snapshot := self._newest(record.id):
                self._client.remove_container(snapshot.container_id, force=True)
            if lingers:
                threading.Timer(lingers, self._records.delete, [record.id]).start()
            else:
                self._records.delete(record.id)

    def stop(self, record):
        with record.lifecycle:
            if not self._enter(record, "stop", needs="Ready", via="Stopping", to="Stopped"):
                return
            with self._undoing(record, "stop", back_to="Ready"):
                self._client.stop(self._require_newest(record, "stop").container_id, timeout=10)
            with self._records.changed:
                if record.phase not in ("Stopping", "Stopped"):
                    raise Refusal("sandbox lifecycle changed while stop completed", "The operation was aborted")
                self._records.set_phase(record, "Stopped")
                if session := self.sessions.of(record.id):
                    self.sessions.end(session)

    def start(self, record):
        with record.lifecycle:
            if self._enter(record, "start", needs="Stopped", via="Starting", to="Ready"):
                with self._undoing(record, "start", back_to="Stopped"):
                    self._start_newest(record)
                self._apply(record.id, self._newest(record.id))

    def reconcile(self):
        for record in self._records.all():
            version = record.version
            snapshot = self._newest(record.id)
            with self._records.changed:
                # The real one can read Error for a moment if this falls inside any start. That is nobody's doing,
                # and would fail tests at random.
                if record.version == version and not record.lifecycle.locked():
                    self._apply(record.id, snapshot)

    def poll(self):
        with self._polling:
            if not self._closed.is_set():
                self._poll()

    def _wanted_running(self):
        return [each for each in self._records.all() if each.phase not in ("Error", "Deleting", "Stopping", "Stopped")]

    def _running_at_shutdown(self):
        if not self._records.error_is_final:
            return [snapshot.container_id for _, snapshot in self._list()]
        return [snapshot.container_id for record in self._wanted_running() if (snapshot := self._newest(record.id))]

    def _resume(self):
        for record in self._wanted_running():
            try:
                if self._exited_unheard(record):
                    self._records.set_phase(record, "Error", phases.MAIN_PROCESS_EXITED)
                else:
                    self._start_newest(record)
            except (Refusal, *ENGINE_ERRORS):
                self._records.set_phase(record, "Error")

    def _exited_unheard(self, record):
        """Return whether the main process exited while no gateway ran. The real supervisor waits to report that."""
        container_id, _, state = self._require_newest(record, "start")
        if state != "exited":
            return False
        return self._client.logs(container_id, stderr=False, tail=3).endswith(b"main process exited\n")

    def _enter(self, record, verb, *, needs, via, to):
        """Begin a transition; false if there is nothing left to do."""
        with self._records.changed:
            if record.phase == to:
                return False
            if record.phase not in (needs, via):
                raise Refusal(f"sandbox must be {needs} to {verb} (current phase: {record.phase})", WRONG_STATE)
            self._records.set_phase(record, via)
            return True

    @contextlib.contextmanager
    def _undoing(self, record, verb, *, back_to):
        try:
            yield
        except ENGINE_ERRORS as error:
            snapshot = self._newest(record.id)
            if snapshot and snapshot.state in phases.FAILURES:
                self._apply(record.id, snapshot)
            else:
                self._records.set_phase(record, back_to)
            raise Refusal(
                f"{verb} sandbox failed: {verb} docker sandbox container failed: {error}", INTERNAL
            ) from error

    def _start_newest(self, record):
        self._starting.add(record.id)
        try:
            container_id, _, state = self._require_newest(record, "start")
            if state in ("created", "exited"):
                finished = self._client.inspect_container(container_id)["State"]["FinishedAt"]
                self._exit_before_start[record.id] = finished if state == "exited" else None
                self._client.start(container_id)
        finally:
            self._starting.discard(record.id)

    def _poll(self):
        current = self._oldest()
        for sandbox_id, snapshot in current.items():
            if snapshot != self._polled.get(sandbox_id) and not self._is_stale_exit(sandbox_id, snapshot):
                self._apply(sandbox_id, snapshot)
        for sandbox_id in self._polled.keys() - current.keys():
            self._records.delete(sandbox_id)
        self._polled = current

    def _is_stale_exit(self, sandbox_id, snapshot):
        """Return whether a start has overtaken this exit. That of a duplicate that was not started never counts."""
        if snapshot.state != "exited":
            return False
        if sandbox_id in self._starting:
            return True
        if finished := self._exit_before_start.get(sandbox_id):
            with contextlib.suppress(*ENGINE_ERRORS):
                state = self._client.inspect_container(snapshot.container_id)["State"]
                return state["Status"] != "exited" or state["FinishedAt"] == finished
        return False

    def _apply(self, sandbox_id, snapshot):
        with self._records.changed:
            record = self._records.get(sandbox_id)
            if record and snapshot:
                connected = self.sessions.of(sandbox_id) is not None
                phase = phases.after_snapshot(record.phase, snapshot.state, connected)
                self._records.set_phase(record, phase, phases.FAILURES.get(snapshot.state, ""))

    def _list(self):
        """Yield sandbox IDs and snapshots, newest first."""
        for row in self._client.containers(all=True, filters={"label": self._labels}):
            name = next(iter(row["Names"] or ()), "")
            yield row["Labels"].get("openshell.ai/sandbox-id"), Snapshot(row["Id"], name, row["State"])

    def _oldest(self):
        return dict(self._list())

    def _newest(self, sandbox_id):
        return next((snapshot for owner, snapshot in self._list() if owner == sandbox_id), None)

    def _require_newest(self, record, verb):
        snapshot = self._newest(record.id)
        if not snapshot:
            raise Refusal(f"{verb} sandbox failed: sandbox not found", NOT_FOUND)
        return snapshot

    def _repeat(self, seconds, action):
        def loop():
            while not self._closed.wait(seconds):
                with contextlib.suppress(*ENGINE_ERRORS):
                    action()

        thread = threading.Thread(target=loop, daemon=True)
        thread.start()
        return thread
