# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: _targets
short_description: Turn the lifeboat_ variables into module calls
version_added: 1.0.0
author: The lifeboat.recovery authors (!UNKNOWN)
description:
  - Private to the collection's roles and playbooks. It can change in any release.
  - It is the one place where a variable is merged with a sandbox's own option.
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
  allow_recreate:
    description: The value of C(lifeboat_allow_recreate), or null. False overrides a sandbox's own option.
    type: raw
  allow_rebuild:
    description: The value of C(lifeboat_allow_rebuild), or null. A sandbox's own option overrides it.
    type: raw
  image:
    description: The value of C(lifeboat_image), or null. A sandbox's own option overrides it.
    type: raw
  backup_variables:
    description:
      - The variables that label or choose a backup, such as C(lifeboat_backup_id), by their names.
      - A sandbox's own options override them.
    type: dict
  labels:
    description: The value of C(lifeboat_container_labels), or null.
    type: raw
  project:
    description: The value of C(lifeboat_compose_project), or null.
    type: raw
  chosen:
    description:
      - What a loop of M(lifeboat.recovery._choose) has registered, if labels or a lost host choose the sandboxes.
      - Without it, the result is the entries and one more target that has the C(labels), and the options to C(choose).
    type: dict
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
from ..plugin_utils._invocation import truncated_variable
from ..plugin_utils._unsafe import mark_unsafe_before_2_19

_PATH_OPTIONS = ("paths", "excludes")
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
    "backups": (*HEALTH,),
    "restore": (
        *("container_id", "only", "source_name", "allow_other_identity", "create"),
        *(*_PATH_OPTIONS, *CHOICE, *HEALTH),
    ),
}
_SHARED = ("name", *CONNECTION)
# The options of a backup or a restore that a playbook's diagnosis needs too.
_DECIDING_WORK = {"consistency", "create"}
# One `scope` for all three would let a request for small backups make a recreate drop state.
_SCOPES = {"backup_scope": "backup", "restore_scope": "restore", "recreate_scope": "sandbox_recreate"}
_KNOWN = {"user", *_SHARED, *_SCOPES, *(option for options in _OWN_OPTIONS.values() for option in options)}
# Each variable, and the key of an entry that it is the default for. A backup's ID comes last, and so beats a label.
_BACKUP_VARIABLES = (
    ("lifeboat_label", "label"),
    ("lifeboat_label", "backup_id"),
    ("lifeboat_backup_id", "backup_id"),
    ("lifeboat_before", "before"),
    ("lifeboat_restore_scope", "restore_scope"),
    ("lifeboat_source_host", "source_host"),
    ("lifeboat_source_name", "source_name"),
    ("lifeboat_allow_other_identity", "allow_other_identity"),
    ("lifeboat_create", "create"),
)


def _defined(value: Any) -> Any:
    """Return the value. Raise if it refers to an undefined variable, which must not count as unset."""
    if isinstance(value, Undefined):
        value._fail_with_undefined_error()
    return value


def _as_list(value: Any, variable: str) -> list[Any]:
    """Return a list without nulls, from a list or from text with commas."""
    _defined(value)
    # `-e lifeboat_names=a,b` arrives as text.
    if isinstance(value, str):
        return [word.strip() for word in value.split(",") if word.strip()]
    if not isinstance(value, Sequence):
        raise AnsibleFilterError(f"{variable} must be a list")
    # A bare dash in YAML is a null.
    return [item for item in value if item is not None]


def _as_options(value: Any, where: str, known: set[str]) -> dict[str, Any]:
    """Validate the keys of a dictionary of options, and return it without nulls."""
    if not isinstance(value, Mapping):
        raise AnsibleFilterError(f"{where} must be a dictionary; for bare names, use lifeboat_names")
    if unknown := sorted(map(str, set(value) - known)):
        raise AnsibleFilterError(f"{where} has the unknown key {unknown[0]}; the keys are {', '.join(sorted(known))}")
    return _without_nulls(value)


def _without_nulls(options: Mapping[str, Any]) -> dict[str, Any]:
    """Drop the keys that were left empty, at any depth, so that they take their defaults."""
    given = {key: item for key, item in options.items() if item is not None}
    return {key: _without_nulls(item) if isinstance(item, Mapping) else item for key, item in given.items()}


def _entries_of(sandboxes: Any) -> list[dict[str, Any]]:
    listed = _as_list(sandboxes, "lifeboat_sandboxes")
    entries = [_as_options(entry, "an entry of lifeboat_sandboxes", _KNOWN) for entry in listed]
    if not all(entry.get("name") for entry in entries):
        raise AnsibleFilterError("every entry of lifeboat_sandboxes needs a name")
    return entries


def _flag(value: Any, variable: str, *, default: bool) -> bool:
    if _defined(value) is None:
        return default
    try:
        return bool(boolean(value))
    except TypeError:
        raise AnsibleFilterError(f"{variable} must be true or false, not {value!r}") from None


def _prohibitions(allow_revive: Any, allow_recreate: Any) -> dict[str, bool]:
    """Return the options that a variable switches off, whatever a sandbox's own entry says."""
    forbidden = {}
    if not _flag(allow_revive, "lifeboat_allow_revive", default=True):
        forbidden["allow_revive"] = False
    # Anything but a clear yes forbids it.
    if _defined(allow_recreate) is not None and not boolean(allow_recreate, strict=False):
        forbidden["allow_recreate"] = False
    return forbidden


def _defaults(allow_rebuild: Any, image: Any, backup_variables: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that variables set for a sandbox that has none of its own. An empty variable is unset."""
    defaults: dict[str, Any] = {}
    if _flag(_defined(allow_rebuild) or None, "lifeboat_allow_rebuild", default=False):
        defaults["allow_rebuild"] = True
    if _defined(image):
        defaults["image"] = image
    for variable, key in _BACKUP_VARIABLES:
        if value := _defined(backup_variables.get(variable)):
            defaults[key] = value
    # An empty list must reach the module: left out, it would restore everything.
    if (only := _defined(backup_variables.get("lifeboat_only"))) is not None:
        defaults["only"] = only
    return defaults


def targets(
    sandboxes: Any,
    names: Any = None,
    users: Any = None,
    options: Any = None,
    allow_revive: Any = None,
    *,
    allow_recreate: Any = None,
    allow_rebuild: Any = None,
    image: Any = None,
    backup_variables: Any = None,
    labels: Any = None,
    project: Any = None,
    chosen: Any = None,
    may_take_all: bool = True,
) -> list[dict[str, Any]]:
    """Return a target for each chosen sandbox or, if none is named, for each user.

    From weakest to strongest: the variables that are defaults, `options`, a sandbox's entry, the prohibitions.
    """
    if variable := truncated_variable():
        raise AnsibleFilterError(
            f"-e {variable}=... has a blank, at which Ansible cuts the value off. Leave the blank out, or quote the"
            f" value inside the argument: -e '{variable}=\"...\"'"
        )
    prohibitions = _prohibitions(allow_revive, allow_recreate)
    defaults = _defaults(allow_rebuild, image, _defined(backup_variables) or {})
    owners = _as_list(users or [], "lifeboat_users") or [None]
    shared = _as_options(options or {}, "lifeboat_options", _KNOWN - {"name", "user", "container_id"})
    wanted_labels = _labels(labels, project) if names is None else []
    # With entries and `allow_other_identity`, it only says whose backups those sandboxes get.
    given = [defaults, shared, *_entries_of(sandboxes)] if "source_host" in defaults and sandboxes is not None else []
    has_own_choice = names is not None or may_take_all or any(each.get("allow_other_identity") for each in given)
    is_lost_host = "source_host" in defaults and not (has_own_choice or wanted_labels)
    if is_lost_host:
        defaults.update(create=True, allow_other_identity=True)
    is_to_choose = (wanted_labels or is_lost_host) and chosen is None
    if (wanted_labels or is_lost_host) and chosen is not None:
        names = [name for call in chosen.get("results", ()) for name in call.get("names", ())]
    entries = [*_entries_of(sandboxes or []), {}] if is_to_choose else _taken(sandboxes, names, owners, may_take_all)
    for entry in entries:
        if "user" not in entry and len(owners) > 1:
            remedy = f"give {entry['name']} its `user`" if entry else "choose one with -e lifeboat_users=NAME"
            raise AnsibleFilterError(f"there are several lifeboat_users, so {remedy}")
    merged = [{"user": owners[0], **defaults, **shared, **entry, **prohibitions} for entry in entries]
    found = [_target(position, entry) for position, entry in enumerate(merged)]
    if is_to_choose:
        found[-1].update(mark_unsafe_before_2_19({"labels": wanted_labels, "choose": _choice(merged, wanted_labels)}))
    return found


def _labels(labels: Any, project: Any) -> list[str]:
    """Return the labels that choose containers, each as KEY or KEY=VALUE."""
    if isinstance(_defined(labels), Mapping):
        # YAML reads a bare `true` as a boolean.
        values = {key: str(value).lower() if isinstance(value, bool) else value for key, value in labels.items()}
        labels = [str(key) if value is None else f"{key}={value}" for key, value in values.items()]
    found = [str(label) for label in _as_list([] if labels is None else labels, "lifeboat_container_labels")]
    if _defined(project) is not None and str(project).strip():
        found.append(f"com.docker.compose.project={str(project).strip()}")
    # An empty value would otherwise mean every OpenShell sandbox.
    if not found and (labels is not None or project is not None):
        raise AnsibleFilterError("lifeboat_container_labels or lifeboat_compose_project is set, and is empty")
    return found


def _taken(sandboxes: Any, names: Any, owners: list[Any], may_take_all: bool) -> list[dict[str, Any]]:
    """Return the chosen entries or, if none is named, one without a name for each owner."""
    if sandboxes is not None or names is not None:
        return _chosen(_entries_of(sandboxes or []), names)
    if not may_take_all:
        raise AnsibleFilterError(
            "Name the sandboxes in lifeboat_names or lifeboat_sandboxes, or set lifeboat_all to true."
        )
    return [{"user": owner} for owner in owners]


def _choice(entries: list[dict[str, Any]], labels: list[str]) -> dict[str, Any]:
    """Return the options of the module `_choose`. The last entry is the one without a name."""
    unnamed = entries[-1]
    options = {key: value for key, value in unnamed.items() if key in CONNECTION}
    if labels:
        return {**options, "container_labels": labels}
    paths = {str(entry.get("name", "*")): entry.get("paths", []) for entry in entries}
    before = {"before": str(unnamed["before"])} if unnamed.get("before") else {}
    return {**options, **before, "source_host": unnamed["source_host"], "paths_by_name": paths}


def _chosen(entries: list[dict[str, Any]], names: Any) -> list[dict[str, Any]]:
    """Return the entries that `names` chooses, in its order. A name that has no entry gets a bare one."""
    if names is None:
        return entries
    chosen = []
    for name in dict.fromkeys(map(str, _as_list(names, "lifeboat_names"))):
        chosen += [entry for entry in entries if str(entry["name"]) == name] or [{"name": name}]
    return chosen


def _target(position: int, entry: dict[str, Any]) -> dict[str, Any]:
    """Split an entry into a subject that may be printed, and each module's options."""
    name = str(entry["name"]) if "name" in entry else None
    user = entry["user"]
    label = f"{name or 'all sandboxes'}{f' of {user}' if user else ''}"
    target = {"user": user, "subject": {"position": position, "name": name, "user": user, "label": label}}
    for module, own in _OWN_OPTIONS.items():
        target[module] = {key: value for key, value in entry.items() if key in _SHARED or key in own}
    target["triage"] = {**target["sandbox_info"], **{key: entry[key] for key in entry.keys() & _DECIDING_WORK}}
    for key in _SCOPES.keys() & entry.keys():
        target[_SCOPES[key]]["scope"] = entry[key]
    # Unlike the module, the playbook `start` recreates by default.
    target["sandbox"].setdefault("allow_recreate", True)
    # YAML reads a bare time as a date. An empty option in an entry switches the variable off.
    if "before" in entry:
        target["restore"]["before"] = str(entry["before"]) or None
    if "label" in entry:
        target["backup"]["label"] = entry["label"] or None
    return dict(mark_unsafe_before_2_19(target))


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {"_targets": targets}
