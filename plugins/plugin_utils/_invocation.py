"""Read the command line of this `ansible-playbook`."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator

import yaml
from ansible import constants, context
from ansible.parsing.splitter import parse_kv, split_args

from ..module_utils._lifeboat.core.text import redact
from ..module_utils._lifeboat.watch.watch_paths import LAUNCHER_VARIABLE
from ._report.advice import Invocation
from ._report.artifacts import PREFIX

# Prefixes of variables. The first seven can hold a credential. The others say what to report on.
_NOT_REPEATED = (
    "lifeboat_sandboxes",
    "lifeboat_options",
    "lifeboat_watch_",
    "lifeboat_notify",
    "lifeboat_ping_url",
    "lifeboat_backup_ping_url",
    "lifeboat_backup_environment",
    "lifeboat_since",
    "lifeboat_reports",
    "lifeboat_collect",
    PREFIX,
)
# It is gone after the run. A watch that 1.0.0 installed passes it without naming its launcher.
_WATCH_VARIABLES_FILE = "/lifeboat/watch/run/variables.json"
_SIMPLE = re.compile(r"[\w.,:/@%~+-]*")


def is_local() -> bool:
    """Return whether the run has `-c local`, as under ansible-pull and the units of the role watch."""
    return bool(context.CLIARGS.get("connection") == "local")


def truncated_variable() -> str | None:
    """Return a variable of ours whose value in `-e NAME=VALUE` continued after a space, which Ansible drops."""
    for argument in map(str, context.CLIARGS.get("extra_vars") or ()):
        words = [] if argument.startswith(("@", "{", "[")) else split_args(argument)
        for word, following in zip(words, words[1:]):
            if word.startswith("lifeboat_") and following.strip() and "=" not in following:
                return str(word.partition("=")[0])
    return None


def invocation_of(run: str | None) -> Invocation:
    """Return what a suggested command has to repeat to reach the same hosts in the same way."""
    if launcher := os.environ.get(LAUNCHER_VARIABLE):
        # It gives the inventory and the first variables itself.
        return Invocation(_repeated_variables(context.CLIARGS["extra_vars"][1:]), run, launcher)
    return Invocation(_repeated_options(), run)


def _repeated_variables(arguments: Iterable[object]) -> list[str]:
    return [word for argument in arguments for setting in _settings(str(argument)) for word in ("-e", setting)]


def _repeated_options() -> list[str]:
    given = context.CLIARGS
    inventory = list(given.get("inventory") or ())
    pairs = [("-i", source) for source in inventory if inventory != list(constants.DEFAULT_HOST_LIST)]
    for flag, key, default in (
        ("-c", "connection", constants.DEFAULT_TRANSPORT),
        ("-u", "remote_user", constants.DEFAULT_REMOTE_USER),
        ("--private-key", "private_key_file", constants.DEFAULT_PRIVATE_KEY_FILE),
        ("--connection-password-file", "connection_password_file", constants.CONNECTION_PASSWORD_FILE),
        ("--become-user", "become_user", constants.DEFAULT_BECOME_USER),
        ("--become-method", "become_method", constants.DEFAULT_BECOME_METHOD),
        ("--become-password-file", "become_password_file", constants.BECOME_PASSWORD_FILE),
    ):
        if given.get(key) not in (None, default):
            pairs.append((flag, given[key]))
    pairs += [("--vault-password-file", file) for file in given.get("vault_password_files") or ()]
    pairs += [("--vault-id", identity) for identity in given.get("vault_ids") or ()]
    words = [*(str(word) for pair in pairs for word in pair), *_repeated_variables(given.get("extra_vars") or ())]
    prompts = {"-b": "become", "-K": "become_ask_pass", "-k": "ask_pass", "--ask-vault-pass": "ask_vault_pass"}
    return [*words, *(flag for flag, key in prompts.items() if given.get(key))]


def _settings(argument: str) -> Iterator[str]:
    """Yield the parts of an `-e` argument that may be repeated: a file, or our variables that hold no secret."""
    if argument.startswith("@"):
        if not argument.endswith(_WATCH_VARIABLES_FILE):
            yield argument
        return
    try:
        variables = yaml.safe_load(argument) if argument.startswith("{") else parse_kv(argument)
    except yaml.YAMLError:
        return
    for key, value in variables.items():
        if str(key).startswith("lifeboat_") and not key.startswith(_NOT_REPEATED):
            is_simple = isinstance(value, str) and _SIMPLE.fullmatch(value)
            setting = f"{key}={value}" if is_simple else json.dumps({key: value}, default=str)
            if redact(setting) == setting:
                yield setting
