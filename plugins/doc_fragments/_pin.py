# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  container_id:
    description:
      - A pin, which needs O(name). The task fails, and touches nothing, unless the sandbox's container has this ID.
      - Its first 12 digits are enough. Quote it, since YAML reads some IDs as numbers.
    type: str
"""
