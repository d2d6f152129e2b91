#!/usr/bin/python
# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _rollout
short_description: Track a rollout's progress on the controller
version_added: 1.0.0
author: The lifeboat.recovery authors (!UNKNOWN)
description:
  - Private to the collection's playbooks. It can change in any release.
  - It reads what the playbook has registered for each host, and connects to none.
options:
  step:
    description:
      - V(begin) orders the diagnosed hosts, and V(advance) ends a batch. Both return the C(state) to keep.
      - V(entry) returns this host's C(entry), and V(draft) and V(finish) the whole C(report).
    type: str
    choices: [begin, advance, entry, draft, finish]
    required: true
  goal:
    description: For V(begin), the playbook.
    type: str
  audience:
    description: For V(begin), the patterns that match the hosts of the run.
    type: list
    elements: str
  stage:
    description: For V(advance), the stage that the batch belongs to.
    type: str
    choices: [canary, batch, station]
"""

EXAMPLES = r"""
- name: Order the hosts
  lifeboat.recovery._rollout:
    step: begin
    goal: recover
"""

RETURN = r"""
"""
