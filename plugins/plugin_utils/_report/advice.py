"""What to do next about a finding, as a command that can be pasted."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from ...module_utils._specs import BACKOFF, CONNECTION, HEALTH, STATE
from .shape import Entry

_COMMAND = re.compile(r"`ansible-playbook lifeboat\.recovery\.(\w+)((?: -e lifeboat_\w+=[\w.-]+)*)`")
_MENTION = re.compile(r"\bthe `?(recover|recreate|status|start|stop|host|watch)`? playbook")
# Not the name of an option, nor `option: value`.
_HOST_COMMAND = re.compile(r"(?!ansible)[a-z][\w.-]* ")
_REPEATABLE = ("recover", "recreate", "start", "stop", "backup", "restore")
# Whom one run chose, and what it was allowed to do to them.
_OF_ONE_RUN = re.compile(r'(\{")?lifeboat_(names|all|image|force|allow_rebuild)\b')
# Ansible evaluates what follows -e, so nothing else may go there.
_WORD = re.compile(r"\w[\w.@-]*", re.ASCII)
# A hint names the options of modules. A playbook takes these as variables, and the next ones in lifeboat_options.
_VARIABLES = re.compile(r"`(allow_(?:other_identity|rebuild|revive)|backup_id|before|create|source_host)(?=[`:])")
_OPTIONS = (*CONNECTION, *STATE, *HEALTH, *BACKOFF, "allow_busy_gpu")
_LOG = re.compile(r"`docker logs` (for|on) the container")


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

    def adapted(self, playbook: str, run: Entry, *, names_sandbox: bool) -> tuple[str, tuple[str, ...]]:
        """The playbook and options for a finding of `run`. Another run's image and choice of sandboxes are unknown."""
        if run["id"] == self.run:
            return playbook, tuple(self.options)
        is_guess = playbook in ("recreate", "restore") or (playbook in ("start", "stop") and not names_sandbox)
        dropped = {index for index, word in enumerate(self.options) if _OF_ONE_RUN.match(word)}
        return "status" if is_guess else playbook, tuple(_without_settings(self.options, dropped))


NO_OPTIONS = Invocation()


def playbook_command(playbook: str, hosts: Sequence[str], options: Sequence[str]) -> str:
    limit = ["--limit", ",".join(hosts)] if any(hosts) else []
    return shlex.join(["ansible-playbook", f"lifeboat.recovery.{playbook}", *limit, *options])


def playbook_of(run: Entry, otherwise: str = "status") -> str:
    return str(run["playbook"]) if run["playbook"] in _REPEATABLE else otherwise


def planner_of(run: Entry) -> str:
    """The playbook that would carry out a plan of this run. A backup or restore only sees that a repair is due."""
    is_only_seen = run["playbook"] in ("backup", "restore") and not run["check_mode"]
    return "recover" if is_only_seen else playbook_of(run, otherwise="recover")


def advise(host: Entry, sandbox: Entry | None, error: Entry | None, run: Entry, invocation: Invocation) -> Advice:
    def command(playbook: str, settings: str = "") -> str:
        chosen = _choosing(host, sandbox) if sandbox and playbook not in ("host", "watch") else []
        playbook, options = invocation.adapted(playbook, run, names_sandbox=bool(chosen))
        return playbook_command(playbook, [host["name"]], _last_wins([*options, *chosen, *settings.split()]))

    if sandbox and sandbox["outcome"] == "planned" and (sandbox["plan"] != ["save"] or not error):
        return Advice(command=command(planner_of(run)))
    if not error:
        return Advice()
    hint, host_commands = _filled_in(error["hint"] or "", sandbox), error.get("commands", ())
    if invocation.run is not None:
        hint = _for_playbooks(hint)
    named, mentioned = _COMMAND.search(hint), _MENTION.search(hint)
    if named:
        hint = "" if hint == f"Run {named[0]}." else hint.replace(named[0], f"the {named[1]} playbook")
    user = (sandbox or error).get("user")
    is_on_host = bool(host_commands) or any(map(_HOST_COMMAND.match, hint.split("`")[1::2]))
    place = f"on {host['name'] or 'its host'}{f' as {user}' if user else ''}" if is_on_host else ""
    if playbook := named or mentioned:
        return Advice(hint, place, host_commands, command(*playbook.groups()))
    again = not is_on_host or "run again" in hint.lower()
    return Advice(hint, place, host_commands, command(playbook_of(run)) if again else "")


def _filled_in(hint: str, sandbox: Entry | None) -> str:
    container = (sandbox and sandbox["container_id"]) or ""
    if sandbox and any(action["action"] == "roll-back" for action in sandbox["actions"]):
        # The container that is left is the original, whose log says nothing of the failure.
        gone = "The replacement left no log. To see it fail, use `docker run` on its image"
        hint = re.sub(f"Read {_LOG.pattern}", gone, hint)
    if _WORD.fullmatch(container):
        hint = _LOG.sub(f"`docker logs {container[:12]}`", hint)
    return hint.replace("`error.commands`", "the commands below")


def _for_playbooks(hint: str) -> str:
    named = [f"`{name}`" for name in dict.fromkeys(re.findall(r"`(\w+)[`:.]", hint)) if name in _OPTIONS]
    where = f" {' and '.join(named)} {'goes' if len(named) == 1 else 'go'} in lifeboat_options." if named else ""
    whom = " lifeboat_users chooses the user." if "Run as " in hint else ""
    return _VARIABLES.sub(r"`lifeboat_\1", hint) + where + whom


def has_repair(sandbox: Entry) -> bool:
    """Saving alone repairs nothing, so the hint is still the next step."""
    return sandbox["plan"] not in ([], ["save"])


def _last_wins(words: list[str]) -> list[str]:
    """Without each `-e name=value` that a later one overrides."""
    names = {index: word.partition("=")[0] for index, word in enumerate(words) if index and words[index - 1] == "-e"}
    last = {name: index for index, name in names.items()}
    return _without_settings(words, {index for index, name in names.items() if last[name] != index})


def _without_settings(words: Sequence[str], positions: set[int]) -> list[str]:
    """Each goes with the `-e` before it."""
    return [word for index, word in enumerate(words) if not positions & {index, index + 1}]


def _choosing(host: Entry, sandbox: Entry) -> list[str]:
    is_shared = len({*host["users"], *(other["user"] for other in host["sandboxes"])}) > 1
    values = {"lifeboat_names": sandbox["name"], "lifeboat_users": sandbox["user"] if is_shared else None}
    settings = (f"{key}={value}" for key, value in values.items() if value and _WORD.fullmatch(value))
    return [word for setting in settings for word in ("-e", setting)]
