# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  paths:
    description:
      - The absolute paths, inside the container, that are its state.
      - By default, for an OpenShell sandbox, C(/sandbox) and the C(extra_paths) of its O(profile). For a plain
        container, all that it wrote, and its writable volumes and bind mounts.
    type: list
    elements: str
  excludes:
    description:
      - Shell patterns for paths that are not state. They are not saved. A restore leaves them alone, and a recreate
        copies them from the original into the replacement.
      - A pattern that does not begin with C(/) matches at any depth, and C(*) also matches C(/).
    type: list
    elements: str
  outside_changes:
    description:
      - What to do with changes to the writable layer outside O(paths). By default V(save).
      - V(save) keeps and lists them in the backup but does not restore them, and V(carry) restores them too.
        A recreate that M(lifeboat.recovery.sandbox_recover) decides on carries them with V(save) as well.
      - V(refuse) fails if there are any, and V(ignore) leaves them out.
    type: str
    choices: [save, carry, refuse, ignore]
"""
