# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: _each_sandbox
short_description: Turn what was named or found into one call for each sandbox
version_added: 0.2.0
author: The lifeboat.recovery authors (!UNKNOWN)
description:
  - Private to the collection's roles and playbooks. It can change in any release.
options:
  _input:
    description: Results of a loop of M(lifeboat.recovery.sandbox_info) over targets, skipped for those with a name.
    type: list
    elements: dict
  targets:
    description: The targets, in the order of that loop.
    type: list
    elements: dict
"""

EXAMPLES = r"""
calls: "{{ found.results | lifeboat.recovery._each_sandbox(targets) }}"
"""

RETURN = r"""
_value:
  description: For each sandbox, its C(label), the position of its C(target), and the C(address) to add to the options.
  type: list
  elements: dict
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any


def each_sandbox(looks: Sequence[Mapping[str, Any]], targets: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    calls = []
    for position, (look, target) in enumerate(zip(looks, targets)):
        found = [{key: sandbox[key] for key in ("name", "gateway")} for sandbox in look.get("sandboxes", ())]
        for address in [{}] if "name" in target["sandbox"] else found:
            options = {**target["sandbox"], **address}
            label = f"{options['name']} of {target['user']}" if target["user"] else options["name"]
            calls.append({"label": label, "target": position, "address": address})
    return calls


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {"_each_sandbox": each_sandbox}
