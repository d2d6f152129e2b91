"""The one exception, and its stable codes."""

from __future__ import annotations

import errno
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import Enum, auto, unique
from typing import Any, NamedTuple

from .known_secrets import quoted
from .text import one_line


class NextRun(NamedTuple):
    """The playbook that a hint advises, and the variables to give it. Reports build their command from this."""

    playbook: str
    variables: tuple[str, ...] = ()


STATUS, RECOVER, RECREATE = NextRun("status"), NextRun("recover"), NextRun("recreate")
RECOVER_WITH_REBUILD = NextRun("recover", ("lifeboat_allow_rebuild=true",))
# A report puts the container's ID in the place of these words.
CONTAINER_LOG = "`docker logs` for the container"
UNKNOWN_ANSWER = "unknown-answer"
# The reason of `sandbox-not-found` on a host that has no record or backup of that name.
NEVER_SEEN = "never-seen"
_STATUS = "Run `ansible-playbook lifeboat.recovery.status`"
_RECOVER = "`ansible-playbook lifeboat.recovery.recover -e lifeboat_names=NAME`"
_REBUILD = "`ansible-playbook lifeboat.recovery.recover -e lifeboat_allow_rebuild=true -e lifeboat_names=NAME`"
_RECREATE = "`ansible-playbook lifeboat.recovery.recreate -e lifeboat_names=NAME`"
_GET_RESTIC = "`ansible-playbook lifeboat.recovery.host -e lifeboat_host_restic=true`"


@unique
class Code(Enum):
    """Each value is the layer at fault and the usual next step. The names are a public promise."""

    INVALID_INPUT = "input", "Correct the option and run again."
    SANDBOX_NOT_FOUND = "container", "Check the name and user against `openshell sandbox list` or `docker ps --all`."
    SANDBOX_AMBIGUOUS = "container", "Look at them with `docker ps --all --no-trunc`; remove none before saving it."
    SANDBOX_BUSY = "transaction", f"Wait for the other run. {_STATUS} to see it."
    LIMIT_EXCEEDED = "input", "Nothing was changed. Leave out what the message names, or fix what produced it."
    INTERNAL_ERROR = "host", f"{_STATUS}, and report this with the output of a run at -vvv."

    BACKING_OFF = "host", f"To try now, run {_RECOVER}."
    REPAIR_LIMIT_REACHED = "host", f"Fix the cause, then run {_RECOVER}, which also resumes unattended repairs."

    SDK_MISSING = "host", "Run `ansible-playbook lifeboat.recovery.host`."
    PERMISSION_DENIED = "host", "Run as the user who owns the sandbox, or correct the permission."
    NO_SPACE = "host", "Free some space, or set `store` to a larger disk, and run again."
    HOST_IO_FAILED = "host", "Check the disk and the path that the message names."
    GPU_UNAVAILABLE = "host", "Fix what the message names, and run again. To go on anyway, set `check_gpu: false`."
    GPU_BUSY = "host", "Run again when `nvidia-smi` shows the GPU idle, or set `allow_busy_gpu`."

    ENGINE_UNREACHABLE = "engine", "Start Docker (`systemctl start docker`), or set `docker_host`."
    ENGINE_PERMISSION_DENIED = "engine", "Run as a user who may use the engine's socket (group `docker`)."
    ENGINE_REFUSED = "engine", "Read the engine's log. Docker's is in `journalctl -u docker`."

    OPENSHELL_MISSING = "gateway", "Run as the sandbox's owner, or set `openshell` to the path of the CLI."
    OPENSHELL_VERSION_UNSUPPORTED = "gateway", "Rebuild it with upstream's tools, then restore its backup."
    OPENSHELL_FAILED = "gateway", "Run `openshell status` and `openshell sandbox list`."
    GATEWAY_UNREACHABLE = "gateway", "Start the OpenShell gateway, then check it with `openshell status`."
    SANDBOX_RECORD_MISSING = "gateway", "Save the state with `sandbox_backup`, then check `gateway` and `workspace`."
    REGISTRY_INVALID = "gateway", "Correct NemoClaw's registry, or finish `nemoclaw onboard`."
    SANDBOX_NOT_READY = "phase", f"Run `openshell sandbox list`, and read {CONTAINER_LOG}."
    REVIVE_REFUSED = "phase", "Set `gateway_database` to the SQLite file of this gateway, then run again."
    REBUILD_REQUIRED = "phase", f"Run {_REBUILD}."
    REBUILD_REFUSED = "phase", "Nothing was deleted. Fix what the message names, then run again."
    REBUILD_FAILED = "phase", "Fix the cause and run the recover playbook, which goes on from the backup."

    NEMOCLAW_CONTAINED = "nemoclaw", "End every `nemoclaw` process for this sandbox, then run `error.commands`."
    APPLY_REFUSED = "nemoclaw", "Nothing was applied. Fix what the message names, then run again."
    APPLY_FAILED = "nemoclaw", "Run `nemoclaw plan` before any apply: the next one may replace the sandbox."
    SHIELDS_AUTO_RESTORE_REQUIRED = "shields", "Run `nemoclaw NAME shields up`, then start it again."
    SHIELDS_TIMER_RUNNING = "shields", "Run `nemoclaw NAME shields up`, or wait for the timer, then run again."
    SHIELDS_ACCESS_FAILED = "shields", "Run `nemoclaw NAME shields down`, start it, then `nemoclaw NAME shields up`."

    CONTAINER_IDENTITY_CHANGED = "container", f"{_STATUS} to see the current container, and pin that one."
    CONTAINER_NOT_RUNNING = "container", "Run `ansible-playbook lifeboat.recovery.recover`."
    CONTAINER_AUTO_REMOVE = "container", "Save it with `sandbox_backup`, then create it again without `--rm`."
    CONTAINER_MANAGED = "container", "Stop, start or replace it through its manager. A live backup still works."
    CONTAINER_HAS_DEPENDENTS = "container", "Remove the dependent containers first, and create them again afterwards."
    DEPENDENCY_MISSING = "container", "Create what is missing and run again."
    DEPENDENCY_DOWN = "container", "Bring up the container that the message names, then run again."
    IMAGE_MISSING = "container", "Run `docker pull` for the image, then run again."
    BIND_SOURCE_INVALID = "container", "Put the file or directory back on the host, then run again."
    TOKEN_EXPIRED = "container", "Do not stop it. Save it with `sandbox_backup`, and create the sandbox again."
    SETTINGS_DIFFER = "container", "Compare the named settings in `docker inspect` with what this engine accepts."
    START_COMMAND_UNSAFE = "container", "Save it with `sandbox_backup`, then run `nemoclaw NAME rebuild`."

    AGENT_SUPERVISOR_ABSENT = "agent", "Run `ansible-playbook lifeboat.recovery.recover` with recreation allowed."
    AGENT_UNHEALTHY = "agent", f"Read {CONTAINER_LOG}. If the agent is only slow, raise `timeout`."
    AGENT_REFUSED = "agent", "Retrying will not help. Run `nemoclaw NAME status` and follow its advice."
    AGENT_HEALTH_UNKNOWN = "agent", "Run again. If it persists, set `health` to a check that this image can answer."
    KEEPALIVE_WOULD_LOSE_AGENT = "agent", f"Run {_RECREATE} first."

    PORT_OWNERSHIP_CONFLICT = "forward", "Stop the program that holds the port, then run again."
    FORWARD_STATE_UNAVAILABLE = "forward", "Run `openshell forward list`."
    FORWARD_FAILED = "forward", "Run `openshell forward start --background PORT NAME` to see the cause."
    FORWARD_UNSUPPORTED = "forward", "Publish the port when you create the container."

    INFERENCE_UNAVAILABLE = "inference", "Check that the model's provider is up, then run `nemoclaw NAME doctor`."

    STATE_PATH_INVALID = "state", "Correct `paths`, or leave the path out with `excludes`."
    OUTSIDE_CHANGES_REFUSED = "state", "Add them to `paths` or `excludes`, or choose another `outside_changes`."
    ACL_UNKNOWN = "state", "Note any ACLs that `getfacl` shows on those files, then run again with `allow_acl_loss`."
    BACKUP_INCOMPLETE = "state", "Read the engine's log (`journalctl -u docker`), then run again."
    BACKUP_COMMAND_FAILED = "state", "Run that command in the sandbox to see why. If it is only slow, raise `timeout`."
    BACKUP_CLEANUP_FAILED = "state", "Remove the directory that the message names, then run again."
    BACKUP_NOT_FOUND = "state", "List the backups with `sandbox_backup_info`."
    BACKUP_CORRUPT = "state", "Find an intact backup with `sandbox_backup_info` and `verify: true`."
    BACKUP_IDENTITY_MISMATCH = "state", "Choose a backup of this sandbox, or set `allow_other_identity`."
    BACKUP_AMBIGUOUS = "state", "Set `source_host`, or give the backup's ID."
    BACKUP_REDACTED = "state", "Restore the backup that it was exported from."
    DATABASE_DAMAGED = "state", "Find an earlier backup whose databases pass, with `sandbox_backup_info` and `verify`."
    RESTIC_MISSING = "state", f"Run {_GET_RESTIC}, or set `restic.executable`."
    RESTIC_FAILED = "state", "Run `restic snapshots` as the sandbox's owner, with the same repository and password."
    BACKUP_IN_USE = "state", "Run `ansible-playbook lifeboat.recovery.recover` to finish the transaction first."
    STORE_UNSAFE = "state", "Look at the path that the message names, and move it out of the store."
    RESTORE_CONFLICT = "state", "Change the container's mounts or image, or restore less with `only`."
    RESTORE_MISMATCH = "state", "Check the engine's disk and log, then run again."

    FORMAT_UNSUPPORTED = "transaction", "Upgrade lifeboat.recovery to the release that wrote the file."
    JOURNAL_CORRUPT = "transaction", "Look for parked containers with `docker ps --all` before you move the file away."
    TRANSACTION_UNKNOWN = "transaction", "Pass the `transaction.id` that `sandbox_recreate` returned."
    TRANSACTION_ENDED = "transaction", "Begin another transaction, pinned to the current container."
    TRANSACTION_ABANDONED = "transaction", "Run `ansible-playbook lifeboat.recovery.recover`."
    APPROVAL_REQUIRED = "transaction", "Run `sandbox_recreate` with `state: committed` or `state: rolled_back`."
    ORIGINAL_RAN_SINCE_SAVE = "transaction", "Its newer writes are intact. Find what started it, then run again."
    REPLACEMENT_STARTED_EARLY = "transaction", "Find what started it, then run again."
    ROLLBACK_FAILED = "transaction", "Fix the cause and run the recover playbook, or run `error.commands` by hand."

    def __init__(self, layer: str, hint: str) -> None:
        self.layer = layer
        self.hint = hint

    @property
    def public_name(self) -> str:
        return self.name.lower().replace("_", "-")

    @property
    def next_run(self) -> NextRun | None:
        """Return the playbook that this code's usual hint advises."""
        return _NEXT_RUNS.get(self)


_NEXT_RUNS = {
    Code.SANDBOX_BUSY: STATUS,
    Code.INTERNAL_ERROR: STATUS,
    Code.CONTAINER_IDENTITY_CHANGED: STATUS,
    Code.BACKING_OFF: RECOVER,
    Code.REPAIR_LIMIT_REACHED: RECOVER,
    Code.REBUILD_FAILED: RECOVER,
    Code.CONTAINER_NOT_RUNNING: RECOVER,
    Code.AGENT_SUPERVISOR_ABSENT: RECOVER,
    Code.BACKUP_IN_USE: RECOVER,
    Code.TRANSACTION_ABANDONED: RECOVER,
    Code.ROLLBACK_FAILED: RECOVER,
    Code.REBUILD_REQUIRED: RECOVER_WITH_REBUILD,
    Code.KEEPALIVE_WOULD_LOSE_AGENT: RECREATE,
    Code.SDK_MISSING: NextRun("host"),
    Code.RESTIC_MISSING: NextRun("host", ("lifeboat_host_restic=true",)),
}


class Transient(Enum):
    """Why a failure may pass by itself. Retry policies choose among these."""

    NO_ANSWER = auto()
    BUSY = auto()
    STARTING = auto()
    RELAY = auto()
    HANDOFF = auto()
    LISTENER = auto()
    VANISHED = auto()


class Failure(Exception):
    """An error with a stable code. A `hint` replaces the code's own, and with it the playbook that is advised."""

    def __init__(
        self,
        code: Code,
        message: str,
        *,
        hint: str = "",
        next_run: NextRun | None = None,
        commands: Sequence[str] = (),
        cause: Failure | None = None,
        reason: str = "",
        transient: Transient | None = None,
    ) -> None:
        self.cause = cause
        # A stable name for one of the cases that share a code.
        self.reason = reason
        self.transient = transient
        self.code = code
        self.message = one_line(message)
        self.hint = hint or code.hint
        self.next_run = next_run or (code.next_run if self.hint == code.hint else None)
        self.commands = list(commands)
        # Whether the transaction that this ended was rolled back.
        self.undone = False
        # The end of the log of a replacement that failed.
        self.log: list[str] = []
        super().__init__(self.message)

    @classmethod
    def of(cls, error: Exception) -> Failure:
        """Return an exception as a Failure. One that was not foreseen becomes `internal-error`."""
        if isinstance(error, Failure):
            return error
        failure = cls(Code.INTERNAL_ERROR, f"unexpected {type(error).__name__}: {quoted(str(error))}")
        failure.__cause__ = error
        return failure

    def advise(self, hint: str, next_run: NextRun | None = None) -> None:
        """Replace the hint, and the playbook that it advises."""
        self.hint = hint
        self.next_run = next_run

    def about(self, subject: str) -> Failure:
        """Return a copy whose message begins with `subject`."""
        other = Failure(self.code, f"{subject}: {self.message}")
        other.__dict__.update({**self.__dict__, "message": other.message})
        other.__cause__ = self.__cause__
        return other

    def for_sandbox(self, name: str) -> Failure:
        """Put the sandbox's name into the hint, so that its command can be pasted."""
        self.hint = self.hint.replace(" NAME", f" {name}").replace("=NAME`", f"={name}`")
        return self

    def describe(self) -> dict[str, Any]:
        """Return the `error` of a module's result."""
        described: dict[str, Any] = {
            "code": self.code.public_name,
            "layer": self.code.layer,
            "msg": self.message,
            "hint": self.hint,
        }
        if self.next_run != self.code.next_run:
            run = self.next_run
            described["next_run"] = [run.playbook, *run.variables] if run else []
        extras = {"reason": self.reason, "commands": self.commands, "cause": self.cause and self.cause.code.public_name}
        return {**described, **{key: value for key, value in {**extras, "log": self.log}.items() if value}}


def unknown_answer(message: str, code: Code = Code.OPENSHELL_FAILED) -> Failure:
    """Return the failure for an answer of a shape that is not known. A repair then saves the state, and stops."""
    hint = "Nothing is done on a guess. Look at it with upstream's own tools, and upgrade lifeboat.recovery."
    return Failure(code, message, hint=hint, reason=UNKNOWN_ANSWER)


_CODE_BY_ERRNO = {
    errno.ENOSPC: Code.NO_SPACE,
    errno.EDQUOT: Code.NO_SPACE,
    errno.EFBIG: Code.NO_SPACE,
    errno.EACCES: Code.PERMISSION_DENIED,
    errno.EPERM: Code.PERMISSION_DENIED,
    errno.EROFS: Code.PERMISSION_DENIED,
}


@contextmanager
def host_io(doing: str) -> Iterator[None]:
    """Turn an OSError on the host's own files into a Failure."""
    try:
        yield
    except OSError as error:
        raise Failure(_CODE_BY_ERRNO.get(error.errno or 0, Code.HOST_IO_FAILED), f"cannot {doing}: {error}") from error
