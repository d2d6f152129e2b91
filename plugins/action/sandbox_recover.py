# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

"""Run the module `sandbox_recover`, after checking that the task runs as the sandboxes' user."""

from __future__ import annotations

from ..plugin_utils._owners import OwnerCheckingAction


class ActionModule(OwnerCheckingAction):
    pass
