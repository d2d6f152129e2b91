"""Choose what to do next about a finding, as a command that can be pasted.

The choice goes by the error's code and its `next_run`. A hint is only reworded for display, and decides nothing.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from ...module_utils._lifeboat.core.errors import CONTAINER_LOG, RECOVER, STATUS, Code, NextRun
from ...module_utils._lifeboat.monitoring.report_alerts import FAILING
from ...module_utils._specs import BACKOFF, CONNECTION, HEALTH, STATE
from .schema import Entry

_NEXT_RUNS = {
    **{code.public_name: code.next_run for code in Code},
    "host-lost": RECOVER,
    "host-unprepared": NextRun("host"),
    "report-missing": NextRun("watch"),
    "report-stale": NextRun("watch"),
    "report-unreadable": STATUS,
    "backup-missing": NextRun("backup"),
    "backup-too-old": NextRun("backup"),
}
# The next step for these is a command on the host. For the first set, running the playbook again comes after it.
_FIX_ON_HOST = {code.public_name for code in (Code.SHIELDS_TIMER_RUNNING, Code.IMAGE_MISSING, Code.BACKUP_INCOMPLETE)}
_INVESTIGATE_ON_HOST = {
    code.public_name
    for code in (
        *(Code.SANDBOX_NOT_FOUND, Code.SANDBOX_AMBIGUOUS, Code.SANDBOX_NOT_READY, Code.JOURNAL_CORRUPT),
        *(Code.ENGINE_UNREACHABLE, Code.ENGINE_REFUSED, Code.SETTINGS_DIFFER, Code.RESTIC_FAILED),
        *(Code.OPENSHELL_FAILED, Code.GATEWAY_UNREACHABLE, Code.REGISTRY_INVALID, Code.START_COMMAND_UNSAFE),
        *(Code.SHIELDS_AUTO_RESTORE_REQUIRED, Code.SHIELDS_ACCESS_FAILED, Code.AGENT_UNHEALTHY, Code.AGENT_REFUSED),
        *(Code.FORWARD_STATE_UNAVAILABLE, Code.FORWARD_FAILED, Code.INFERENCE_UNAVAILABLE),
    )
} | set(FAILING)
_WRONG_USER = {
    code.public_name for code in (Code.PERMISSION_DENIED, Code.ENGINE_PERMISSION_DENIED, Code.OPENSHELL_MISSING)
}
_REPEATABLE = ("recover", "recreate", "rollback", "start", "stop", "backup", "restore")
# The variables that say which sandboxes one run chose, and what it was allowed to do to them.
_OF_ONE_RUN = re.compile(r'(\{")?lifeboat_(names|all|image|force|allow_rebuild|container_labels|compose_project)\b')
# Ansible evaluates what follows -e, so nothing else may go there.
_WORD = re.compile(r"\w[\w.@-]*", re.ASCII)
_NEXT_RUN = re.compile(r"\w+( lifeboat_\w+=[\w.-]+)*", re.ASCII)
# A hint names the options of modules. A playbook takes these as variables, and the next ones in lifeboat_options.
_VARIABLES = re.compile(r"`(allow_(?:other_identity|rebuild|revive)|backup_id|before|create|source_host)(?=[`:])")
_OPTIONS = (*CONNECTION, *STATE, *HEALTH, *BACKOFF, "allow_busy_gpu")
_PLAYBOOK_COMMAND = re.compile(r"`ansible-playbook [^`]*`")


@dataclass(frozen=True)
class Advice:
    text: str = ""
    # Where `text` and `host_commands` apply, if that is not the controller.
    place: str = ""
    host_commands: Sequence[str] = ()
    command: str = ""


@dataclass(frozen=True)
class Invocation:
    """The options that commands repeat, and the run that they were given to, if this process made one."""

    options: Sequence[str] = ()
    run: str | None = None
    # The watch's script, if that has started the run. The host may have no collection where Ansible looks.
    launcher: str | None = None

    def command(self, playbook: str, hosts: Sequence[str], options: Sequence[str]) -> str:
        if self.launcher and playbook == "backup":
            # The watch does not have the options of backups.
            return ""
        if self.launcher:
            return shlex.join(["sh", self.launcher, "play", playbook, *options])
        limit = ["--limit", ",".join(hosts)] if any(hosts) else []
        return shlex.join(["ansible-playbook", f"lifeboat.recovery.{playbook}", *limit, *options])

    def adapted(self, playbook: str, run: Entry, *, names_sandbox: bool) -> tuple[str, tuple[str, ...]]:
        """Return the playbook and options for a finding of `run`.

        Another run's image and choice of sandboxes are unknown, so where they matter the playbook is `status`.
        """
        if run["id"] == self.run:
            return playbook, tuple(self.options)
        is_guess = playbook in ("recreate", "rollback", "restore") or (
            playbook in ("start", "stop") and not names_sandbox
        )
        dropped = {index for index, word in enumerate(self.options) if _OF_ONE_RUN.match(word)}
        return "status" if is_guess else playbook, tuple(_without_settings(self.options, dropped))


NO_OPTIONS = Invocation()


def playbook_of(run: Entry, otherwise: str = "status") -> str:
    return str(run["playbook"]) if run["playbook"] in _REPEATABLE else otherwise


def planner_of(run: Entry) -> str:
    """Return the playbook that carries out a plan of this run. A backup or restore only notices a due repair."""
    is_only_seen = run["playbook"] in ("backup", "restore") and not run["check_mode"]
    return "recover" if is_only_seen else playbook_of(run, otherwise="recover")


def advise(host: Entry, sandbox: Entry | None, error: Entry | None, run: Entry, invocation: Invocation) -> Advice:
    """Return the next step for a sandbox's plan or error or, with no sandbox, for a host's problem."""

    def command(next_run: NextRun) -> str:
        chosen = _choosing(host, sandbox) if sandbox and next_run.playbook not in ("host", "watch") else []
        playbook, options = invocation.adapted(next_run.playbook, run, names_sandbox=bool(chosen))
        settings = [word for variable in next_run.variables for word in ("-e", variable)]
        return invocation.command(playbook, [host["name"]], _last_wins([*options, *chosen, *settings]))

    if sandbox and sandbox["outcome"] == "planned" and (sandbox["plan"] != ["save"] or not error):
        return Advice(command=command(NextRun(planner_of(run))))
    if not error:
        return Advice()
    code, host_commands, next_run = error["code"], error.get("commands", ()), _next_run(error, run)
    hint = _filled_in(error["hint"] or "", sandbox, next_run)
    if invocation.run is not None:
        hint = _for_playbooks(hint) + (" lifeboat_users chooses the user." if code in _WRONG_USER else "")
    place = ""
    is_only_a_playbook = next_run is not None and not hint
    if host_commands or (code in _FIX_ON_HOST | _INVESTIGATE_ON_HOST and not is_only_a_playbook):
        user = (sandbox or error).get("user")
        place = f"on {host['name'] or 'its host'}{f' as {user}' if user else ''}"
    if next_run is None and code not in _INVESTIGATE_ON_HOST:
        next_run = NextRun(playbook_of(run))
    return Advice(hint, place, host_commands, command(next_run) if next_run else "")


def _next_run(error: Entry, run: Entry) -> NextRun | None:
    """Return the playbook that an error advises: the one that it names itself, or else its code's."""
    if error["code"] == "rollout-halted":
        return NextRun(playbook_of(run))
    if (words := error.get("next_run")) is None:
        return _NEXT_RUNS.get(error["code"])
    # It comes from a host, and goes into a command.
    text = " ".join(map(str, words)) if isinstance(words, list) else ""
    if not _NEXT_RUN.fullmatch(text):
        return None
    playbook, *variables = text.split()
    return NextRun(playbook, tuple(variables))


def _filled_in(hint: str, sandbox: Entry | None, next_run: NextRun | None) -> str:
    """Return a hint with the container's ID put in, and without the playbook's command, which is shown in full."""
    if next_run and (shortened := _PLAYBOOK_COMMAND.sub(f"the {next_run.playbook} playbook", hint)) != hint:
        hint = "" if shortened == f"Run the {next_run.playbook} playbook." else shortened
    if sandbox and any(action["action"] == "roll-back" for action in sandbox["actions"]):
        # The container that is left is the original, whose log says nothing of the failure.
        gone = "The replacement left no log. To see it fail, use `docker run` on its image"
        hint = hint.replace(f"Read {CONTAINER_LOG}", gone)
    container = (sandbox and sandbox["container_id"]) or ""
    if _WORD.fullmatch(container):
        hint = hint.replace(CONTAINER_LOG, f"`docker logs {container[:12]}`")
    return hint.replace("`error.commands`", "the commands below")


def _for_playbooks(hint: str) -> str:
    """Return a hint that says how a playbook takes each module option that it names."""
    named = [f"`{name}`" for name in dict.fromkeys(re.findall(r"`(\w+)[`:.]", hint)) if name in _OPTIONS]
    where = f" {' and '.join(named)} {'goes' if len(named) == 1 else 'go'} in lifeboat_options." if named else ""
    return _VARIABLES.sub(r"`lifeboat_\1", hint) + where


def has_repair(sandbox: Entry) -> bool:
    """Return whether a sandbox's plan would repair it. Saving alone does not."""
    return sandbox["plan"] not in ([], ["save"])


def _last_wins(words: list[str]) -> list[str]:
    """Return the words without each `-e name=value` that a later one overrides."""
    names = {index: word.partition("=")[0] for index, word in enumerate(words) if index and words[index - 1] == "-e"}
    last = {name: index for index, name in names.items()}
    return _without_settings(words, {index for index, name in names.items() if last[name] != index})


def _without_settings(words: Sequence[str], positions: set[int]) -> list[str]:
    """Return the words without the settings at `positions`, and the `-e` before each."""
    return [word for index, word in enumerate(words) if not positions & {index, index + 1}]


def _choosing(host: Entry, sandbox: Entry) -> list[str]:
    """Return the options that choose just this sandbox."""
    is_shared = len({*host["users"], *(other["user"] for other in host["sandboxes"])}) > 1
    values = {"lifeboat_names": sandbox["name"], "lifeboat_users": sandbox["user"] if is_shared else None}
    settings = (f"{key}={value}" for key, value in values.items() if value and _WORD.fullmatch(value))
    return [word for setting in settings for word in ("-e", setting)]
