# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: report
short_description: Group hosts by what the last report says of them
version_added: 1.0.0
author: The lifeboat.recovery authors (!UNKNOWN)
description:
  - Its file's name must end in C(lifeboat.yml) or C(lifeboat.yaml). List it after your own inventory, which says how
    to connect.
  - It makes the groups C(lifeboat_OUTCOME), C(lifeboat_platform_PLATFORM) and C(lifeboat_agent_AGENT).
    C(lifeboat_needs_operator) also holds the hosts that were rolled back. With no report, the groups are empty.
  - Each host gets the variable C(lifeboat_last). That is its entry in the report without layers and history, and with
    C(agents), the C(codes) of its errors, and the time when it was C(seen).
extends_documentation_fragment:
  - ansible.builtin.constructed
options:
  plugin:
    description: The name of this plugin.
    type: str
    required: true
    choices: [lifeboat.recovery.report]
  reports:
    description:
      - Files, directories that hold C(report.json), or globs. Several reports are merged.
      - A relative path starts at the directory of the inventory file.
    type: list
    elements: str
    default: [~/.local/state/lifeboat/reports]
  add_hosts:
    description:
      - Whether to add the hosts that no earlier inventory source has.
      - By default only if there are no hosts yet, so that a host that you have retired does not come back.
    type: bool
"""

EXAMPLES = r"""
# ansible-playbook -i hosts.yml -i lifeboat.yml lifeboat.recovery.recover --limit lifeboat_needs_operator
plugin: lifeboat.recovery.report
compose:
  sandbox_count: lifeboat_last.sandboxes | length
groups:
  never_backed_up: lifeboat_last.sandboxes | rejectattr('last_backup') | list | length > 0
keyed_groups:
  - key: lifeboat_last.codes
    prefix: fault
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleParserError
from ansible.plugins.inventory import BaseInventoryPlugin, Constructable

from ..module_utils._lifeboat.core.text import some_of
from ..module_utils._lifeboat.nemoclaw.agents import BUILT_IN
from ..plugin_utils._report import files
from ..plugin_utils._report.merging import merge, time_of
from ..plugin_utils._report.model import NEEDING_OPERATOR
from ..plugin_utils._report.schema import OUTCOMES, Entry, ReportError
from ..plugin_utils._report.wording import plain
from ..plugin_utils._unsafe import mark_unsafe

_STANDARD_GROUPS = (
    *OUTCOMES,
    *(f"platform_{platform}" for platform in ("station", "spark", "jetson", "wsl", "linux")),
    *(f"agent_{agent}" for agent in BUILT_IN),
)
# Ansible evaluates a host's name, and hands it to ssh.
_HOST_NAME = re.compile(r"[\w:][\w.:@%-]*")


class InventoryModule(BaseInventoryPlugin, Constructable):  # type: ignore[misc]
    """Add the groups and variables that the last report gives."""

    NAME = "lifeboat.recovery.report"

    def verify_file(self, path: str) -> bool:
        return bool(super().verify_file(path)) and path.endswith(("lifeboat.yml", "lifeboat.yaml"))

    def parse(self, inventory: Any, loader: Any, path: str, cache: bool = True) -> None:
        super().parse(inventory, loader, path, cache)
        self._read_config_data(path)
        for group in (*map(_group, _STANDARD_GROUPS), *map(self._sanitize_group_name, self.get_option("groups") or ())):
            self.inventory.add_group(group)
        try:
            report = merge(list(files.gather(self.get_option("reports"), "reports", self._missing, Path(path).parent)))
        except ReportError as error:
            raise AnsibleParserError(plain(str(error))) from None
        runs = {run["id"]: run for run in report["runs"]}
        for host in self._admitted(report["hosts"]):
            self._describe(host["name"], _last(host, runs[host["run"]]))

    def _missing(self, source: str) -> None:
        self.display.v(f"lifeboat.recovery.report: there is no report at {source} yet")

    def _admitted(self, hosts: list[Entry]) -> Iterator[Entry]:
        """Yield the report's hosts that are in the inventory, adding those that may be added. Warn of the rest."""
        may_add = self.get_option("add_hosts")
        if may_add is None:
            may_add = not self.inventory.hosts
        left_out = []
        for host in hosts:
            name = host["name"]
            if name in self.inventory.hosts:
                yield host
            elif may_add and _HOST_NAME.fullmatch(name) and name not in self.inventory.groups:
                self.inventory.add_host(name)
                yield host
            elif may_add or host["outcome"] in NEEDING_OPERATOR:
                left_out.append(name)
        if left_out:
            self.display.warning(plain(f"in the report, but left out of the inventory: {some_of(left_out)}"))

    def _describe(self, name: str, last: Entry) -> None:
        """Put a host in its groups, and set its variables."""
        for group in map(_group, _kinds(last)):
            self.inventory.add_child(self.inventory.add_group(group), name)
        self.inventory.set_variable(name, "lifeboat_last", mark_unsafe(last))
        variables = self.inventory.get_host(name).get_vars()
        strict = self.get_option("strict")
        self._set_composite_vars(self.get_option("compose"), variables, name, strict=strict)
        self._add_host_to_composed_groups(self.get_option("groups"), variables, name, strict=strict)
        self._add_host_to_keyed_groups(self.get_option("keyed_groups"), variables, name, strict=strict)


def _group(kind: str) -> str:
    return "lifeboat_" + re.sub(r"[^A-Za-z0-9]", "_", kind)


def _last(host: Entry, run: Entry) -> Entry:
    """Return the value of `lifeboat_last` for a host."""
    sandboxes = [{key: each[key] for key in each if key not in ("layers", "history")} for each in host["sandboxes"]]
    errors = [*host["problems"], *(sandbox["error"] for sandbox in sandboxes if sandbox["error"])]
    return {
        **host,
        "sandboxes": sandboxes,
        "agents": sorted({sandbox["agent"] for sandbox in sandboxes if sandbox["agent"]}),
        "codes": sorted({error["code"] for error in errors}),
        "seen": time_of(run).isoformat(),
    }


def _kinds(last: Entry) -> Iterator[str]:
    """Yield the names of a host's groups, without their prefix."""
    yield last["outcome"]
    if last["outcome"] in NEEDING_OPERATOR:
        yield "needs_operator"
    # An older finding can be worse than that.
    if "host-offline" in last["codes"]:
        yield "offline"
    if last["platform"]:
        yield f"platform_{last['platform']}"
    yield from (f"agent_{agent}" for agent in last["agents"])
