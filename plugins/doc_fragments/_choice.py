# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  backup_id:
    description:
      - The backup to take, as an ID, a label, or V(latest).
      - V(latest) never means a safety copy, nor a backup that failed its task if there is another.
    type: str
    default: latest
  before:
    description:
      - Take the latest backup from before this time, such as V(2026-12-22), V(2026-12-22T18:00+01:00) or V(3d).
      - A time with no zone is in UTC, and a date means its start. A span in V(s), V(m), V(h), V(d) or V(w) counts back
        from now.
    type: str
  source_host:
    description: Take only a backup that was made on the host of this name, as C(host) of the backup gives it.
    type: str
"""
