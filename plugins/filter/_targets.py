# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: _targets
short_description: Turn the lifeboat_ variables into module calls
version_added: 0.1.0
author: The lifeboat.recovery authors (!UNKNOWN)
description:
  - Private to the collection's roles and playbooks. It can change in any release.
options:
  _input:
    description: The value of C(lifeboat_sandboxes), or null.
    type: raw
  names:
    description: The value of C(lifeboat_names), or null.
    type: raw
  users:
    description: The value of C(lifeboat_users), or null.
    type: raw
  options:
    description: The value of C(lifeboat_options), or null.
    type: raw
  allow_revive:
    description: The value of C(lifeboat_allow_revive), or null. False overrides a sandbox's own option.
    type: raw
  may_take_all:
    description: Whether naming no sandbox may mean all of them.
    type: bool
    default: true
"""

EXAMPLES = r"""
targets: "{{ lifeboat_sandboxes | lifeboat.recovery._targets(names=lifeboat_names) }}"
"""

RETURN = r"""
_value:
  description: For each call, a C(subject) that may be printed, and under each module's name the options that it takes.
  type: list
  elements: dict
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ansible.errors import AnsibleFilterError
from ansible.module_utils.parsing.convert_bool import boolean
from jinja2 import Undefined

from ..module_utils._specs import BACKOFF, CHOICE, CONNECTION, HEALTH, SAVING, STATE
from ..plugin_utils._inert import settled
from ..plugin_utils._invocation import cut_at_a_blank

_NAMED = ("paths", "excludes")
_OWN_OPTIONS = {
    "sandbox": ("container_id", "allow_recreate", "allow_rebuild", *STATE, *HEALTH),
    "sandbox_info": ("container_id", "image", "allow_recreate", "allow_rebuild", *HEALTH, *BACKOFF),
    "sandbox_recover": ("container_id", "allow_recreate", "allow_rebuild", *STATE, *HEALTH, *BACKOFF),
    "sandbox_recreate": ("image", "keep_backup", "lease", "allow_rebuild", "allow_busy_gpu", *STATE, *HEALTH),
    "sandbox_backup": (),
    "sandbox_restore": (),
    "sandbox_forward": (),
    # Those two modules again, outside a transaction.
    "backup": ("container_id", "label", *SAVING.keys() - {"scope"}, *STATE, *HEALTH),
    "restore": ("container_id", "only", "source_name", "allow_other_identity", "create", *_NAMED, *CHOICE, *HEALTH),
}
_SHARED = ("name", *CONNECTION)
# One `scope` for all three would let a wish for small backups make a recreate drop state.
_SCOPES = {"backup_scope": "backup", "restore_scope": "restore", "recreate_scope": "sandbox_recreate"}
_KNOWN = {"user", *_SHARED, *_SCOPES, *(option for options in _OWN_OPTIONS.values() for option in options)}


def _as_list(value: Any, variable: str) -> list[Any]:
    if isinstance(value, Undefined):
        value._fail_with_undefined_error()
    # `-e lifeboat_names=a,b` arrives as text.
    if isinstance(value, str):
        return [word.strip() for word in value.split(",") if word.strip()]
    if not isinstance(value, Sequence):
        raise AnsibleFilterError(f"{variable} must be a list")
    # A bare dash in YAML is a null.
    return [item for item in value if item is not None]


def _as_options(value: Any, where: str, known: set[str]) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise AnsibleFilterError(f"{where} must be a dictionary; for bare names, use lifeboat_names")
    if unknown := sorted(map(str, set(value) - known)):
        raise AnsibleFilterError(f"{where} has the unknown key {unknown[0]}; the keys are {', '.join(sorted(known))}")
    return _without_nulls(value)


def _without_nulls(options: Mapping[str, Any]) -> dict[str, Any]:
    """A key that was left empty means its default, at any depth."""
    given = {key: item for key, item in options.items() if item is not None}
    return {key: _without_nulls(item) if isinstance(item, Mapping) else item for key, item in given.items()}


def _described(sandboxes: Any) -> list[dict[str, Any]]:
    listed = _as_list(sandboxes, "lifeboat_sandboxes")
    entries = [_as_options(entry, "an entry of lifeboat_sandboxes", _KNOWN) for entry in listed]
    if not all(entry.get("name") for entry in entries):
        raise AnsibleFilterError("every entry of lifeboat_sandboxes needs a name")
    return entries


def _overrides(allow_revive: Any) -> dict[str, Any]:
    if isinstance(allow_revive, Undefined):
        allow_revive._fail_with_undefined_error()
    try:
        return {} if allow_revive is None or boolean(allow_revive) else {"allow_revive": False}
    except TypeError:
        raise AnsibleFilterError(f"lifeboat_allow_revive must be true or false, not {allow_revive!r}") from None


def targets(
    sandboxes: Any,
    names: Any = None,
    users: Any = None,
    options: Any = None,
    allow_revive: Any = None,
    *,
    may_take_all: bool = True,
) -> list[dict[str, Any]]:
    if variable := cut_at_a_blank():
        raise AnsibleFilterError(
            f"-e {variable}=... has a blank, at which Ansible cuts the value off. Leave the blank out, or quote the"
            f" value inside the argument: -e '{variable}=\"...\"'"
        )
    overrides = _overrides(allow_revive)
    owners = _as_list(users or [], "lifeboat_users") or [None]
    shared = _as_options(options or {}, "lifeboat_options", _KNOWN - {"name", "user", "container_id"})
    if sandboxes is None and names is None:
        if not may_take_all:
            raise AnsibleFilterError(
                "Name the sandboxes in lifeboat_names or lifeboat_sandboxes, or set lifeboat_all to true."
            )
        return [_target(position, {**shared, **overrides, "user": owner}) for position, owner in enumerate(owners)]
    entries = _described(sandboxes or [])
    if names is not None:
        wanted = dict.fromkeys(map(str, _as_list(names, "lifeboat_names")))
        matches = {name: [entry for entry in entries if str(entry["name"]) == name] for name in wanted}
        entries = [entry for name in wanted for entry in matches[name] or [{"name": name}]]
    for entry in entries:
        if "user" not in entry and len(owners) > 1:
            raise AnsibleFilterError(f"there are several lifeboat_users, so give {entry['name']} its `user`")
    merged = ({"user": owners[0], **shared, **entry, **overrides} for entry in entries)
    return [_target(position, entry) for position, entry in enumerate(merged)]


def _target(position: int, entry: dict[str, Any]) -> dict[str, Any]:
    name, user = str(entry["name"]) if "name" in entry else None, entry["user"]
    label = f"{name or 'all sandboxes'}{f' of {user}' if user else ''}"
    target = {"user": user, "subject": {"position": position, "name": name, "user": user, "label": label}}
    for module, own in _OWN_OPTIONS.items():
        target[module] = {key: value for key, value in entry.items() if key in _SHARED or key in own}
    for key in _SCOPES.keys() & entry.keys():
        target[_SCOPES[key]]["scope"] = entry[key]
    return dict(settled(target))


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {"_targets": targets}
