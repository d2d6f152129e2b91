# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  backoff:
    description:
      - For unattended runs. A sandbox that is broken again after every repair is tried at growing intervals, with the
        error V(backing-off) in between, and in the end is given up on, with V(repair-limit-reached).
      - It is off unless given, and V({}) takes the defaults. M(lifeboat.recovery.sandbox_recover) without it always
        tries, and resets the count.
      - Interrupted work is resumed regardless. Lost forwards that come back, and a successful first repair after a
        boot, are not counted.
    type: dict
    suboptions:
      delay:
        description: Seconds to wait after the first repair. They double with each further one, up to a day.
        type: int
        default: 300
      limit:
        description: The number of repairs in a row after which no more are tried.
        type: int
        default: 6
      reset_after:
        description: Seconds for which a repair must hold for the count to be reset.
        type: int
        default: 3600
"""
