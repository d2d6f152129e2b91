# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _prepacked
short_description: Run a module without packing it anew at every run
version_added: 0.3.0
author: The lifeboat.recovery authors (!UNKNOWN)
description:
  - Private to the collection. It can change in any release.
  - It is the action that C(meta/runtime.yml) gives the modules, and no task names it. Ansible's checks want a module's
    documentation for every action.
"""

EXAMPLES = r"""
- name: Call a module, which goes through this action
  lifeboat.recovery.sandbox_info:
"""

RETURN = r"""
"""
