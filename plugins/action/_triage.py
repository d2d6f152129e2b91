# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

"""Without an action of its own, a module whose name begins with an underscore makes ansible-core 2.16 warn."""

from __future__ import annotations

from . import _prepacked


class ActionModule(_prepacked.ActionModule):
    pass
