# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: lifeboat_select
short_description: Select sandboxes by a JMESPath expression
version_added: 1.0.0
author: The lifeboat.recovery authors (!UNKNOWN)
description:
  - It keeps the sandboxes for which a condition is true, such as C(outcome == 'planned' && agent == 'openclaw').
  - An expression that begins with C([) is applied to the whole list, and can pick fields, such as C([?!healthy].name).
  - Each sandbox of a report also has its host's C(host), C(hostname) and C(platform).
requirements:
  - jmespath, on the controller
positional: _input, expression
options:
  _input:
    description:
      - A report, or a list of sandboxes such as C(lifeboat_results), or what M(lifeboat.recovery.sandbox_info) or
        M(lifeboat.recovery.sandbox_recover) registered, in a loop or not.
    type: raw
    required: true
  expression:
    description: In JMESPath, text stands in single quotes, and numbers, C(true), C(false) and C(null) in backticks.
    type: str
    required: true
"""

EXAMPLES = r"""
unhealthy: "{{ found | lifeboat.recovery.lifeboat_select('!healthy && !stopped') }}"
lifeboat_names: "{{ found | lifeboat.recovery.lifeboat_select('[?!up_to_date].name') }}"
"""

RETURN = r"""
_value:
  description: The sandboxes that match, or whatever the expression picks from them.
  type: list
"""

import json
from collections.abc import Callable
from typing import Any

from ..plugin_utils._filtering import is_report, public_filter
from ..plugin_utils._fleet.module_results import entry_of
from ..plugin_utils._report.model import checked
from ..plugin_utils._report.selection import select


@public_filter
def lifeboat_select(value: Any, expression: Any) -> Any:
    """Apply a JMESPath expression to the sandboxes of a report or of module results."""
    if is_report(value):
        sandboxes = [
            {**sandbox, "host": host["name"], "hostname": host["hostname"], "platform": host["platform"]}
            for host in checked(value, "the input")["hosts"]
            for sandbox in host["sandboxes"]
        ]
    else:
        sandboxes = entry_of(value, "")["sandboxes"]
    # JMESPath's functions know types by their names, and Ansible has its own.
    return select(json.loads(json.dumps(sandboxes, default=str)), expression)


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {"lifeboat_select": lifeboat_select}
