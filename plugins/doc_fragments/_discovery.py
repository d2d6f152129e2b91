# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  name:
    description:
      - The name of an OpenShell sandbox, or of a plain container. It is a failure if there is none.
      - Without it, every OpenShell sandbox of the user is taken. A plain container must always be named.
    type: str
"""
