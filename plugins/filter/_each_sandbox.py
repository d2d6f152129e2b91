# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: _each_sandbox
short_description: Make one call for each sandbox that has something due
version_added: 1.0.0
author: The lifeboat.recovery authors (!UNKNOWN)
description:
  - Private to the collection's roles and playbooks. It can change in any release.
options:
  _input:
    description: Results of a loop of M(lifeboat.recovery._triage) over the subjects of targets.
    type: list
    elements: dict
"""

EXAMPLES = r"""
calls: "{{ found.results | lifeboat.recovery._each_sandbox }}"
"""

RETURN = r"""
_value:
  description: For each sandbox, its C(label), its target's C(subject), the C(address) to add to the options, its
    name and user as C(sandbox), and the container that was C(found).
  type: list
  elements: dict
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any


def each_sandbox(diagnoses: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Return a call for each diagnosed sandbox that has work due."""
    calls = []
    for diagnosis in diagnoses:
        subject = diagnosis["__lifeboat_subject"]
        for sandbox in (sandbox for sandbox in diagnosis.get("sandboxes", ()) if sandbox["due"]):
            address = {key: sandbox[key] for key in ("name", "gateway", "workspace") if subject["name"] is None}
            label = f"{sandbox['name']} of {subject['user']}" if subject["user"] else sandbox["name"]
            known = {"sandbox": {"name": sandbox["name"], "user": sandbox["user"]}, "found": sandbox["container_id"]}
            calls.append({"label": label, "subject": subject, "address": address, **known})
    return calls


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {"_each_sandbox": each_sandbox}
