"""The options of this `ansible-playbook` that a suggested command has to repeat."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

import yaml
from ansible import constants, context
from ansible.parsing.splitter import parse_kv

from ._report.artifacts import PREFIX

# The first two can hold a credential. The others say what to report on.
_LEFT_OUT = ("lifeboat_sandboxes", "lifeboat_options", "lifeboat_reports", "lifeboat_collect")
_SIMPLE = re.compile(r"[\w.,:/@%~+-]*")


def repeated_options() -> list[str]:
    given = context.CLIARGS
    inventory = list(given.get("inventory") or ())
    pairs = [("-i", source) for source in inventory if inventory != list(constants.DEFAULT_HOST_LIST)]
    for flag, key, default in (
        ("-c", "connection", constants.DEFAULT_TRANSPORT),
        ("-u", "remote_user", constants.DEFAULT_REMOTE_USER),
        ("--private-key", "private_key_file", constants.DEFAULT_PRIVATE_KEY_FILE),
    ):
        if given.get(key) not in (None, default):
            pairs.append((flag, given[key]))
    pairs += [("--vault-password-file", file) for file in given.get("vault_password_files") or ()]
    pairs += [("-e", setting) for argument in given.get("extra_vars") or () for setting in _settings(str(argument))]
    prompts = {"-b": "become", "-K": "become_ask_pass", "-k": "ask_pass", "--ask-vault-pass": "ask_vault_pass"}
    return [*(str(word) for pair in pairs for word in pair), *(flag for flag, key in prompts.items() if given.get(key))]


def _settings(argument: str) -> Iterator[str]:
    if argument.startswith("@"):
        yield argument
        return
    try:
        variables = yaml.safe_load(argument) if argument.startswith("{") else parse_kv(argument)
    except yaml.YAMLError:
        return
    for key, value in variables.items():
        if str(key).startswith("lifeboat_") and key not in _LEFT_OUT and not key.startswith(PREFIX):
            is_simple = isinstance(value, str) and _SIMPLE.fullmatch(value)
            yield f"{key}={value}" if is_simple else json.dumps({key: value}, default=str)
