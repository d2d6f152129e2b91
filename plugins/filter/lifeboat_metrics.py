# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: lifeboat_metrics
short_description: Turn a host's entry of a report into Prometheus metrics
version_added: 1.0.0
author: The lifeboat.recovery authors (!UNKNOWN)
description:
  - The text is for the textfile collector of the node exporter.
  - It has each sandbox's health, outcome, repairs and last backup, the host's outcome, and the time of the run.
positional: _input, time
options:
  _input:
    description: One of the C(hosts) of a report.
    type: dict
    required: true
  time:
    description: The time of the run, in ISO 8601. By default now.
    type: str
  source:
    description: The label C(source) of every series. Each file in one collector's directory needs its own.
    type: str
    default: lifeboat
"""

EXAMPLES = r"""
content: "{{ report.hosts[0] | lifeboat.recovery.lifeboat_metrics(report.runs[0].started) }}"
"""

RETURN = r"""
_value:
  description: The content of a C(.prom) file.
  type: str
"""

from collections.abc import Callable
from datetime import datetime, timezone
from typing import Any

from ..plugin_utils._filtering import public_filter
from ..plugin_utils._report import metrics
from ..plugin_utils._report.schema import check_host, check_time, parse_time


@public_filter
def lifeboat_metrics(host: Any, time: Any = None, source: Any = "lifeboat") -> str:
    """Validate a host's entry, and return it in Prometheus's text format."""
    at = datetime.now(timezone.utc) if time is None else parse_time(check_time(time, "time"))
    return metrics.render(check_host(host, "host"), at, str(source))


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {"lifeboat_metrics": lifeboat_metrics}
