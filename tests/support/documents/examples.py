"""Checks an example against the real options and variables, without running it."""

import functools
import importlib
import re
import shlex
from unittest import mock

import yaml
from ansible.errors import AnsibleFilterError
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator
from ansible.parsing.splitter import parse_kv
from ansible_collections.lifeboat.recovery.plugins.filter._targets import targets
from ansible_collections.lifeboat.recovery.plugins.filter.lifeboat_metrics import lifeboat_metrics
from ansible_collections.lifeboat.recovery.plugins.module_utils._specs import CONNECTION
from ansible_collections.lifeboat.recovery.plugins.plugin_utils._report.schema import OUTCOMES
from support.collection import CHECKOUT
from support.documents import reports

PLUGINS = "ansible_collections.lifeboat.recovery.plugins"
MODULES = sorted(file.stem for file in (CHECKOUT / "plugins/modules").glob("[!_]*.py"))
_PREFIX = "lifeboat.recovery."
_FOR_A_TEMPLATE = {"int": 1, "float": 1, "bool": True, "list": [], "dict": None}
# The inventory plugin's groups, and an artifact, end in a value.
_MADE_UP = re.compile(rf"lifeboat_(({'|'.join(OUTCOMES)})|(platform|agent|report_run)_\w+)")


def without_examples(source):
    return re.sub(r'(?s)\nEXAMPLES = r?""".*?"""', "", source)


@functools.cache
def real_names():
    """Return every word that begins with lifeboat_ in the code, and each metric."""
    files = [*CHECKOUT.glob("plugins/**/*.py"), *CHECKOUT.glob("roles/**/*.yml"), *CHECKOUT.glob("playbooks/**/*.yml")]
    text = "".join(without_examples(file.read_text()) for file in files)
    text += lifeboat_metrics(reports.host("ws", reports.sandbox(backups={}, repairs={"succeeded": 0, "failed": 0})))
    return set(re.findall(r"\blifeboat_\w+", text))


@functools.cache
def real_parts():
    """Return the names that may follow the collection's name."""
    patterns = (
        *(f"plugins/{kind}/*.py" for kind in ("modules", "filter", "inventory", "callback")),
        "playbooks/*.yml",
        "roles/*",
    )
    return {"sandbox", *(path.stem for pattern in patterns for path in CHECKOUT.glob(pattern))}


@functools.cache
def spec_of(name):
    """Return a module's options, and the rules between them."""
    module = importlib.import_module(f"{PLUGINS}.modules.{name}")
    with mock.patch.object(module, "run_module") as run_module:
        module.main()
    (_operation, own), rules = run_module.call_args
    return {**CONNECTION, **own}, {key: rule for key, rule in rules.items() if key not in ("read_only", "needs_sdk")}


@functools.cache
def _role_variables():
    files = CHECKOUT.glob("roles/*/meta/argument_specs.yml")
    roles = [yaml.safe_load(file.read_text())["argument_specs"]["main"]["options"] for file in files]
    return {name: option for options in roles for name, option in options.items()}


def unknown_names(text):
    words = re.findall(r"\blifeboat_[a-z_]*[a-z]\b(?!\.md)", text)
    names = [word for word in words if not _MADE_UP.fullmatch(word)]
    parts = re.findall(r"\blifeboat\.recovery\.([a-z_]+)\b", text)
    return sorted({*names} - real_names() | {_PREFIX + part for part in parts if part not in real_parts()})


def _filled(values, spec):
    """Replace each template with a value of the right type."""
    filled = {}
    for key, value in values.items():
        option = spec.get(key, {})
        if isinstance(value, dict):
            value = _filled(value, option.get("options", {}))
        elif "{{" in str(value):
            value = option.get("choices", [_FOR_A_TEMPLATE.get(option.get("type"), "text")])[0]
        filled[key] = value
    return filled


def _against(values, spec, rules=None):
    return ArgumentSpecValidator(spec, **(rules or {})).validate(_filled(values, spec)).error_messages


def _in_entries(variables):
    """Check the dictionaries that the playbooks pass to modules."""
    entries, shared = (variables.get(name) for name in ("lifeboat_sandboxes", "lifeboat_options"))
    entries, shared = (None if isinstance(value, str) else value for value in (entries, shared))
    try:
        targets(entries, options=shared)
    except AnsibleFilterError as error:
        yield str(error)
    every = {key: {**option, "required": False} for name in MODULES for key, option in spec_of(name)[0].items()}
    for entry in [*(entries or ()), shared or {}]:
        yield from _against({key: value for key, value in entry.items() if key in every}, every)


def mistakes_in_yaml(node, defaults=None):
    if isinstance(node, list):
        for item in node:
            yield from mistakes_in_yaml(item, defaults)
    elif isinstance(node, dict):
        defaults = {**(defaults or {}), **node.get("module_defaults", {})}
        for name in MODULES:
            if (key := _PREFIX + name) in node:
                given = {**defaults.get(f"group/{_PREFIX}sandbox", {}), **defaults.get(key, {}), **(node[key] or {})}
                yield from _against(given, *spec_of(name))
        if variables := {key: value for key, value in node.items() if key in _role_variables()}:
            yield from _against(variables, {key: _role_variables()[key] for key in variables})
            yield from _in_entries(variables)
        yield from mistakes_in_yaml([value for key, value in node.items() if key != "module_defaults"], defaults)


def mistakes_in_command(command):
    words = shlex.split(command, comments=True) if command.startswith(("ansible ", "ansible-playbook ")) else []
    options = list(zip(words, words[1:]))
    for setting in (value for flag, value in options if flag == "-e" and not value.startswith("@")):
        yield from mistakes_in_yaml(yaml.safe_load(setting) if setting.startswith("{") else parse_kv(setting))
    if module := dict(options).get("-m"):
        yield from mistakes_in_yaml({module: parse_kv(dict(options).get("-a", ""))})
    for word in words if words[:1] == ["ansible-playbook"] else ():
        if word.startswith(_PREFIX) and not (CHECKOUT / f"playbooks/{word.removeprefix(_PREFIX)}.yml").exists():
            yield f"{word} is no playbook"
