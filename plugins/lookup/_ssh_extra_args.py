# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: _ssh_extra_args
short_description: Get ssh's extra arguments from the configuration, the environment or the command line
version_added: 1.0.0
author: The lifeboat.recovery authors (!UNKNOWN)
description:
  - Private to the collection's roles and playbooks. It can change in any release.
  - Unlike P(ansible.builtin.config#lookup) it ignores variables, and so can be used to define the variable.
"""

EXAMPLES = r"""
ansible_ssh_extra_args: "{{ lookup('lifeboat.recovery._ssh_extra_args') }} -4"
"""

RETURN = r"""
_raw:
  description: The arguments, which may be empty.
  type: str
"""

from typing import Any

from ansible import constants
from ansible.plugins.loader import connection_loader
from ansible.plugins.lookup import LookupBase


class LookupModule(LookupBase):  # type: ignore[misc]
    def run(self, terms: Any, variables: Any = None, **kwargs: Any) -> list[str]:
        # Loading a plugin is what defines its settings.
        connection_loader.get("ssh", class_only=True)
        return [constants.config.get_config_value("ssh_extra_args", plugin_type="connection", plugin_name="ssh") or ""]
