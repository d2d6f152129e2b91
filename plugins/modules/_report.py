# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _report
short_description: Merge reports, and write and publish the result
version_added: 1.0.0
author: The lifeboat.recovery authors (!UNKNOWN)
description:
  - Private to the role C(lifeboat.recovery.report). It can change in any release.
  - It runs on the controller, connects to nothing, writes in check mode too, and never reports a change.
options:
  reports:
    description: Reports, files, directories or globs. With none at all, the report in O(directory) is taken.
    type: raw
  run:
    description: The ID of the run that the options of this command line were given to.
    type: str
  published:
    description: Whether to add the reports in variables that earlier jobs published.
    type: bool
    default: false
  collected:
    description: For each host's name, what a loop of M(ansible.builtin.slurp) over its users registered.
    type: dict
    default: {}
  directory:
    description: Where to write C(report.json) and C(report.html). Empty for nowhere.
    type: str
  cumulative:
    description: Whether the files keep what they said of other hosts.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Merge two reports
  lifeboat.recovery._report:
    reports: [east/report.json, west/report.json]
    directory: all
"""

RETURN = r"""
lines:
  description: The table.
  returned: success
  type: list
  elements: str
summary:
  description: The report's summary.
  returned: success
  type: dict
"""
