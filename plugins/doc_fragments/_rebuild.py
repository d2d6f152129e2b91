# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  allow_rebuild:
    description:
      - Whether a sandbox may be deleted and created again, where a revive does not take it out of the phase Error on
        OpenShell 0.0.111 to 0.0.116. Its state is put back, and its ID changes.
      - A sandbox that NemoClaw has tied to its ID is rebuilt by C(nemoclaw NAME rebuild), which also upgrades it.
    type: bool
    default: false
"""
