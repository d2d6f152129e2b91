"""Turn names into sandboxes, and find the sandboxes that nobody named."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property

from ..core.errors import Code, Failure
from ..core.report import Report
from ..engine.client import Engine
from ..engine.connection import Connection, find_endpoint
from ..nemoclaw.registry import Row, read_rows
from ..openshell import gateway
from ..openshell.cli import Cli, find_executable
from ..state.manifest import Identity
from .openshell_owner import OpenShellOwner
from .options import Options, check_name
from .owner import Owner
from .sandbox import Sandbox


class Host:
    def __init__(self, options: Options, report: Report) -> None:
        self.options, self.report = options, report

    @cached_property
    def engine(self) -> Engine:
        return Engine(Connection(find_endpoint(self.options.docker_host), self.options.stall_timeout))

    @cached_property
    def _rows(self) -> list[Row]:
        return read_rows(self.options.nemoclaw_dir)

    def _cli(self, gateway_name: str | None) -> Cli:
        return Cli(find_executable(self.options.openshell), gateway_name, self.options.workspace)

    def sandbox(self, name: str, gateway_name: str | None = None, *, discovered: bool = False) -> Sandbox:
        gateway_name = gateway_name or self.options.gateway
        sandbox_ids = self._labelled(check_name(name))
        namesake = self.engine.named(name)
        if namesake and gateway.is_managed(namesake.labels):
            if not sandbox_ids:
                real_name = namesake.labels.get(gateway.NAME_LABEL, "its own name")
                raise Failure(Code.INVALID_INPUT, f"{name} is a container of an OpenShell sandbox; name {real_name}")
        elif namesake and sandbox_ids and not gateway_name and self.options.pin in (None, namesake.id):
            if self.options.pin is None:
                message = f"{name} is both a plain container and an OpenShell sandbox"
                hint = "Set `gateway` to mean the sandbox, or `container_id` to mean the container."
                raise Failure(Code.SANDBOX_AMBIGUOUS, message, hint=hint)
            sandbox_ids = set()
        if sandbox_ids:
            return self._openshell_sandbox(name, gateway_name, sandbox_ids)
        owner = Owner(self.engine, name, self.options.timeout)
        plain = Sandbox(Identity(name, self.engine.root), owner, lambda: None, self.options, self.report)
        if discovered:
            # A plain container that happens to have the lost sandbox's name is not that sandbox.
            raise plain.not_found()
        return plain

    def _labelled(self, name: str) -> set[str]:
        labels = (summary["Labels"] for summary in self.engine.summaries(label=[f"{gateway.NAME_LABEL}={name}"]))
        workspace = self.options.workspace
        here = (found for found in labels if found.get(gateway.WORKSPACE_LABEL, workspace) == workspace)
        return {found[gateway.ID_LABEL] for found in here if gateway.ID_LABEL in found}

    def _openshell_sandbox(self, name: str, gateway_name: str | None, sandbox_ids: set[str]) -> Sandbox:
        def find_row() -> Row | None:
            rows = [row for row in self._rows if row.name == name and gateway_name in (None, row.gateway)]
            if len({row.gateway for row in rows}) > 1:
                listed = ", ".join(sorted({row.gateway for row in rows}))
                raise Failure(Code.SANDBOX_AMBIGUOUS, f"{name} is on gateways {listed}", hint="Set `gateway`.")
            return rows[-1] if rows else None

        def find_cli() -> Cli:
            return self._cli(gateway_name or (row.gateway if (row := find_row()) else None))

        # The gateway knows best, but a backup must work while it is down.
        with suppress(Failure):
            if record := gateway.records(find_cli()).get(name):
                sandbox_ids = {record.id}
        if len(sandbox_ids) > 1:
            message = f"{name} is on more than one gateway, with the IDs {', '.join(sorted(sandbox_ids))}"
            raise Failure(Code.SANDBOX_AMBIGUOUS, message, hint="Set `gateway`, and make sure that it is running.")
        owner = OpenShellOwner(self.engine, name, self.options.timeout, min(sandbox_ids), find_cli)
        identity = Identity(name, self.engine.root, owner.sandbox_id)
        return Sandbox(identity, owner, find_row, self.options, self.report)

    def targets(self, name: str | None) -> tuple[list[tuple[str, str | None]], list[Failure]]:
        """The named sandbox or else every OpenShell sandbox, with its gateway; and whatever may have hidden others."""
        if name is not None:
            return [(check_name(name), self.options.gateway)], []
        found: set[tuple[str, str | None]] = set()
        problems: list[Failure] = []
        chosen = self.options.gateway
        try:
            found |= {(row.name, row.gateway) for row in self._rows if chosen in (None, row.gateway)}
            # With neither a registry nor a container, this host simply has no OpenShell.
            has_containers = bool(self.engine.summaries(label=[gateway.MANAGED]))
        except Failure as failure:
            return sorted(found), [failure]
        registered = sorted({str(gateway_name) for _name, gateway_name in found})
        for gateway_name in [chosen] if chosen else [*registered, *([None] if has_containers else [])]:
            try:
                cli, _version = gateway.connect(self._cli(gateway_name))
                found |= {(listed, cli.gateway) for listed in gateway.records(cli)}
            except Failure as failure:
                # A registered sandbox reports its own gateway's trouble.
                if not registered:
                    problems.append(failure)
        return sorted(found), problems
