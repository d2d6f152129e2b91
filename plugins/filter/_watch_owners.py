# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: _watch_owners
short_description: Give each owner the variables of a watch of their own
version_added: 1.0.0
author: The lifeboat.recovery authors (!UNKNOWN)
description:
  - Private to the roles C(lifeboat.recovery.watch) and C(lifeboat.recovery.backup). It can change in any release.
options:
  _input:
    description: What C(lifeboat.recovery._targets) gives for the chosen sandboxes.
    type: list
    elements: dict
  everyone:
    description: What it gives for C(lifeboat_users) alone.
    type: list
    elements: dict
  shared:
    description: The variables that are the same for all owners.
    type: dict
  module:
    description: Whose options each sandbox gets.
    type: str
    default: sandbox_recover
"""

EXAMPLES = r"""
owners: "{{ targets | lifeboat.recovery._watch_owners(everyone, shared) }}"
"""

RETURN = r"""
_value:
  description: For each owner, the C(user), who is null for the connecting one, and the C(variables).
  type: list
  elements: dict
"""

from collections.abc import Callable
from typing import Any

Entry = dict[str, Any]


def watch_owners(
    targets: list[Entry], everyone: list[Entry], shared: Entry, module: str = "sandbox_recover"
) -> list[Entry]:
    """Group the targets by user, and return each user's variables."""
    # With labels, an entry only gives options to a container of the user whose labels they are.
    if choosing := [target["user"] for target in targets if "labels" in target]:
        targets = [target for target in targets if target["user"] in choosing]
    # The connecting user is an owner only by default, or through a sandbox that names no other.
    users = [entry["user"] for entry in everyone if entry["user"] or not targets]
    users = list(dict.fromkeys([*users, *(target["user"] for target in targets)]))
    owners = []
    for user in users:
        own = [target[module] for target in targets if target["user"] == user]
        named = [options for options in own if "name" in options]
        unnamed = next((options for options in own if "name" not in options), None)
        labels = next((target["labels"] for target in targets if target["user"] == user and "labels" in target), None)
        chosen = {
            "lifeboat_sandboxes": named if named or unnamed is None else None,
            "lifeboat_options": unnamed or {},
            **({"lifeboat_container_labels": labels} if labels else {}),
        }
        own_metrics = {"lifeboat_metrics_file": f"lifeboat-{user}.prom"} if user and len(users) > 1 else {}
        owners.append({"user": user, "variables": {**shared, **chosen, **own_metrics}})
    return owners


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {"_watch_owners": watch_owners}
