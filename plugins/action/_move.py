# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

"""Run the module `_move`, after checking that the task runs as the sandboxes' user.

Without an action of its own, a module whose name begins with an underscore also makes ansible-core 2.16 warn.
"""

from __future__ import annotations

from ..plugin_utils._owners import OwnerCheckingAction


class ActionModule(OwnerCheckingAction):
    pass
