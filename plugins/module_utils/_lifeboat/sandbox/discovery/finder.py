"""Turn a name into a sandbox, from the registry, the gateways and the engine together."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from ...core.call_result import CallResult
from ...core.errors import Code, Failure
from ...core.memo import cached_property
from ...engine.client import Engine
from ...engine.connect import connect_engine
from ...engine.connection import Connection, find_endpoint
from ...engine.container import Container
from ...host import account, lock
from ...nemoclaw.rebuild import matches_fingerprint
from ...nemoclaw.registry import Registry, RegistryEntry
from ...openshell import containers
from ...openshell.gateway import Gateway, Installation, Registration, SandboxRecord
from ...openshell.two_containers import layout
from ...owners.plain import PlainOwner
from ...owners.two_containers import owner_of
from ...state.format.manifest import Identity
from .. import progress
from ..journal import JOURNAL_FILE, Journal, Rebuild, directory_of, open_rebuilds
from ..options import DEFAULT_WORKSPACE, Options, check_name
from ..progress import Progress
from ..sandbox import Sandbox, not_found
from .workspaces import Workspace, Workspaces, is_known_in_default, workspace_of

_FULL_ID_DIGITS = 64


def _expand_id_prefix(prefix: str, sandbox: Sandbox) -> str:
    """Return the full ID of the sandbox's container that starts with `prefix`, or else the prefix itself.

    The engine is never asked, since it would also match an unrelated container. An unexpanded prefix equals no ID.
    """
    # The containers come first: one that replaces them meanwhile is in the journal by then.
    known = {container.id for container in sandbox.owner.containers()}
    known |= Journal.read(sandbox.directory / JOURNAL_FILE).container_ids
    found = sorted(container_id for container_id in known if container_id.startswith(prefix))
    if len(found) > 1:
        message = f"container_id {prefix} is the start of {' and '.join(found)}"
        raise Failure(Code.INVALID_INPUT, message, hint="Give the full ID.")
    return found[0] if found else prefix


class SandboxFinder:
    """Finds sandboxes for one call, and caches what it reads on the way."""

    def __init__(self, options: Options, report: CallResult) -> None:
        self.options = options
        self.report = report
        self._workspaces = Workspaces(options)
        self._parent_engine: Engine | None = None

    def for_thread(self, workspace: str | None) -> SandboxFinder:
        """Return a finder for another thread. It shares what was read, but no connection and no report."""
        options = self.options.in_workspace(workspace) if workspace else self.options
        other = SandboxFinder(options, CallResult(check_mode=self.report.check_mode))
        other._workspaces = self._workspaces
        other._parent_engine = vars(self).get("engine")
        return other

    @property
    def workspace(self) -> Workspace:
        name = self.options.workspace
        return self._workspaces.opened(name) or self._workspaces.open(name, self.engine)

    @property
    def openshell(self) -> Installation:
        return self.workspace.openshell

    def choose_workspace(self, name: str, gateway_name: str | None) -> None:
        """Go on in the workspace that a sandbox's name means, unless the options name one."""
        if not self.options.is_workspace_chosen:
            found = workspace_of(self.engine, check_name(name), gateway_name, self.options)
            self.options = self.options.in_workspace(found)

    @cached_property
    def engine(self) -> Engine:
        if self._parent_engine:
            return self._parent_engine.on_another_connection()
        return connect_engine(Connection(find_endpoint(self.options.docker_host), self.options.stall_timeout))

    @cached_property
    def registry(self) -> Registry:
        return Registry.read(self.options.nemoclaw_dir)

    @property
    def registry_entries(self) -> list[RegistryEntry]:
        """Return the registry's entries, unless this workspace is one that NemoClaw Classic never uses."""
        return [] if self.workspace.deployment else list(self.registry.entries)

    def records(self, gateway_name: str) -> dict[str, SandboxRecord]:
        """Return a gateway's sandbox records by name. The first answer or failure is cached for the call."""
        cache = self.workspace.records
        if gateway_name not in cache:
            try:
                cache[gateway_name] = self.openshell.gateway(gateway_name).recent_records()
            except Failure as failure:
                cache[gateway_name] = failure
        if isinstance(found := cache[gateway_name], Failure):
            raise found
        return found

    def sandboxes_with_containers(self, name: str | None = None) -> dict[str, tuple[str, str]]:
        """Map the ID of each sandbox with a container in this workspace to its name and newest container."""
        workspace = self.options.workspace
        found: dict[str, tuple[str, str]] = {}
        for summary in self.engine.summaries(label=[containers.NAME_LABEL + (f"={name}" if name else "")]):
            labels = summary["Labels"]
            is_here = labels.get(containers.WORKSPACE_LABEL, workspace) == workspace
            if is_here and containers.ID_LABEL in labels and containers.holds_workload(labels):
                found.setdefault(labels[containers.ID_LABEL], (labels[containers.NAME_LABEL], summary["Id"]))
        return found

    def gateways_of(self, container_id: str) -> list[str]:
        """Return the user's names for the gateway that a container reports to, the selected one first."""
        container = self.engine.inspect(container_id)
        with suppress(Failure):
            registered = sorted(self.openshell.registrations.values(), key=lambda each: not each.selected)
            local = [each for each in registered if each.is_local]
            if container and containers.ROLE_LABEL in container.labels:
                return self._gateways_of_workload(container, local)
            return [each.name for each in local if container and each.port == containers.gateway_port(container)]
        return []

    def _gateways_of_workload(self, workload: Container, local: list[Registration]) -> list[str]:
        """Return the gateways of a sandbox on OpenShell 0.1, whose workload does not name one."""
        labels = workload.labels
        name, sandbox_id = labels[containers.NAME_LABEL], labels[containers.ID_LABEL]
        silent = []
        for gateway in local:
            try:
                record = self.records(gateway.name).get(name)
            except Failure:
                silent.append(gateway)
                continue
            if record and record.id == sandbox_id:
                return [each.name for each in local if each.endpoint == gateway.endpoint]
        if (supervisor := layout.supervisor_of(self.engine, sandbox_id)) and containers.gateway_port(supervisor):
            return [each.name for each in local if each.port == containers.gateway_port(supervisor)]
        known = {labels.get(containers.NAMESPACE_LABEL) if self.workspace.deployment else None}
        with suppress(Failure):
            known.add(Journal.read(directory_of(Identity(name, self.engine.root, sandbox_id)) / JOURNAL_FILE).gateway)
        if remembered := [each.name for each in local if each.name in known]:
            return remembered
        is_only_one = len({each.endpoint for each in silent}) == 1
        return [each.name for each in silent] if is_only_one and not self.is_another_users(workload) else []

    def is_another_users(self, container: Container) -> bool:
        """Return whether the files that a gateway keeps for a container show that it is not this user's."""
        if token := containers.token_file(container):
            return not account.owns(token)
        has_files = containers.ROLE_LABEL in container.labels and containers.PODMAN_LABEL not in container.labels
        return has_files and not (self.workspace.deployment or layout.has_driver_directory(container))

    def rebuilds(self, name: str | None, gateway_name: str | None) -> list[Rebuild]:
        """Return the open rebuilds. Such a sandbox may have no container, so it is found by its journal."""
        found = open_rebuilds(name, self.engine.root)
        here = (rebuild for rebuild in found if rebuild.workspace == self.options.workspace)
        return [
            rebuild for rebuild in here if gateway_name is None or self._is_same_gateway(gateway_name, rebuild.gateway)
        ]

    def _is_same_gateway(self, one: str, other: str) -> bool:
        if one == other:
            return True
        known = self.openshell.registrations
        return one in known and other in known and known[one].endpoint == known[other].endpoint

    def sandbox(self, name: str, gateway_name: str | None = None, *, discovered: bool = False) -> Sandbox:
        """Return the sandbox of this name. With `discovered`, it is known not to be a plain container."""
        self.choose_workspace(name, gateway_name or self.options.gateway)
        sandbox = self._find(
            name, gateway_name or self.options.gateway, discovered and not self.options.container_labels
        )
        if (pin := self.options.pin) and len(pin) < _FULL_ID_DIGITS:
            sandbox.options = replace(self.options, pin=_expand_id_prefix(pin, sandbox))
        return sandbox

    def find_busy(self, name: str, gateway_name: str | None) -> tuple[Sandbox, Progress] | None:
        """Return the sandbox and its progress if another run is working on it.

        No container is inspected, since Docker would first wait for the end of a copy.
        """
        for directory in directory_of(Identity(check_name(name), "")).parent.glob(f"{name}-*"):
            shown = progress.read(directory)
            is_here = shown and directory == directory_of(Identity(name, self.engine.root, shown.sandbox_id))
            if not (shown and is_here and lock.is_held(directory / "lock")):
                continue
            self.choose_workspace(name, gateway_name)
            if not shown.sandbox_id and not (gateway_name and self.sandboxes_with_containers(name)):
                return self._plain_sandbox(name), shown
            is_chosen = gateway_name is None or self._is_same_gateway(gateway_name, shown.gateway or "")
            if shown.sandbox_id and shown.workspace == self.options.workspace and is_chosen:
                return self.openshell_sandbox(name, shown.gateway, shown.sandbox_id), shown
        return None

    def listed_container(self, sandbox: Sandbox) -> str | None:
        """Return the ID of the sandbox's container from the engine's list, which never blocks."""
        if sandbox.identity.sandbox_id:
            return self.sandboxes_with_containers(sandbox.name).get(sandbox.identity.sandbox_id, (None, None))[1]
        named = (each["Id"] for each in self.engine.summaries() if f"/{sandbox.name}" in (each["Names"] or ()))
        return next(named, None)

    def _plain_sandbox(self, name: str) -> Sandbox:
        owner = PlainOwner(self.engine, name, self.options.timeout)
        return Sandbox(Identity(name, self.engine.root), owner, self.options, self.report)

    def _find(self, name: str, gateway_name: str | None, discovered: bool) -> Sandbox:
        if rebuilds := self.rebuilds(check_name(name), gateway_name):
            return self.openshell_sandbox(name, rebuilds[0].gateway, rebuilds[0].old_sandbox_id)
        labelled = {sandbox_id: newest for sandbox_id, (_name, newest) in self.sandboxes_with_containers(name).items()}
        plain = self._plain_sandbox(name)
        # A plain container that happens to have a lost sandbox's name is not that sandbox.
        if not discovered and self._means_plain(name, gateway_name, bool(labelled)):
            return plain
        gateway_name = gateway_name or self._gateway_for(name, labelled)
        sandbox_ids = self._sandbox_ids_on_gateway(name, gateway_name, labelled)
        if not sandbox_ids:
            raise not_found(plain)
        if len(sandbox_ids) > 1:
            message = f"{name} is on more than one gateway, with the IDs {', '.join(sorted(sandbox_ids))}"
            raise Failure(Code.SANDBOX_AMBIGUOUS, message, hint="Set `gateway`, and make sure that it is running.")
        return self.openshell_sandbox(name, gateway_name, sandbox_ids[0])

    def _means_plain(self, name: str, gateway_name: str | None, has_sandbox: bool) -> bool:
        """Return whether the name refers to a plain container. Raise if it is ambiguous."""
        same_named = self.engine.named(name)
        if same_named and containers.is_managed(same_named.labels):
            if not has_sandbox:
                real_name = same_named.labels.get(containers.NAME_LABEL, "its own name")
                raise Failure(Code.INVALID_INPUT, f"{name} is a container of an OpenShell sandbox; name {real_name}")
        elif same_named and has_sandbox and not gateway_name:
            if self.options.pin is None:
                message = f"{name} is both a plain container and an OpenShell sandbox"
                hint = "Set `gateway` to mean the sandbox, or `container_id` to mean the container."
                raise Failure(Code.SANDBOX_AMBIGUOUS, message, hint=hint)
            return same_named.id.startswith(self.options.pin)
        return not has_sandbox

    def _gateway_for(self, name: str, labelled: dict[str, str]) -> str | None:
        """Choose the gateway by the pin, the registry, the only container, and last the user's selection."""
        pinned = [newest for newest in labelled.values() if self.options.pin and newest.startswith(self.options.pin)]
        if len(pinned) == 1 and len(labelled) > 1:
            return next(iter(self.gateways_of(*pinned)), None)
        try:
            if self.registry_entries and (entry := self.registry.find(name, None)):
                return entry.gateway
        except Failure as failure:
            if failure.code is Code.SANDBOX_AMBIGUOUS:
                raise
        if len(labelled) == 1 and (names := self.gateways_of(*labelled.values())):
            return names[0]
        with suppress(Failure):
            return next((each.name for each in self.openshell.registrations.values() if each.selected), None)
        return None

    def _sandbox_ids_on_gateway(self, name: str, gateway_name: str | None, labelled: dict[str, str]) -> list[str]:
        """Return the IDs of the sandboxes of this name that may belong to the gateway."""
        if gateway_name is None:
            return list(labelled)
        # The gateway knows best, but a backup must work while it is down.
        with suppress(Failure):
            if record := self.records(gateway_name).get(name):
                return [record.id]
        reports_to = {sandbox_id: self.gateways_of(newest) for sandbox_id, newest in labelled.items()}
        ours = [sandbox_id for sandbox_id, names in reports_to.items() if gateway_name in names]
        return ours or [sandbox_id for sandbox_id, names in reports_to.items() if not names]

    def _entry_by_port(self, name: str, gateway_name: str | None) -> RegistryEntry | None:
        """Return the registry entry whose gateway has the same port as `gateway_name`.

        A user can know NemoClaw's gateway by a second name, and its sandboxes are NemoClaw's all the same.
        """
        for entry in self.registry.entries:
            known = self.openshell.registrations.get(gateway_name or "") if entry.name == name else None
            if known and known.is_local and known.port == entry.gateway_port:
                return entry
        return None

    def openshell_sandbox(self, name: str, gateway_name: str | None, sandbox_id: str) -> Sandbox:
        """Return the OpenShell sandbox with this ID, which need not exist."""
        deployment = self.workspace.deployment

        def find_entry() -> RegistryEntry | None:
            if deployment:
                return None
            entry = self.registry.find(name, gateway_name) or self._entry_by_port(name, gateway_name)
            if entry is None or self.options.workspace == DEFAULT_WORKSPACE:
                return entry
            # The registry names no workspace, so the entry may be a namesake's.
            if entry.fingerprint:
                return entry if matches_fingerprint(entry, sandbox_id) else None
            return None if is_known_in_default(self.engine, name, self.options) else entry

        def find_gateway() -> Gateway:
            if gateway_name is None:
                known = ", ".join(self.openshell.registrations) or "none"
                message = f"sandbox {name} belongs to none of this user's gateways ({known})"
                raise Failure(Code.GATEWAY_UNREACHABLE, message, hint="Run as its owner, or set `gateway`.")
            with suppress(Failure):
                # NemoClaw knows its forwards by its own name for the gateway.
                entry = find_entry()
                if entry and entry.gateway != gateway_name and entry.gateway in self.openshell.registrations:
                    return self.openshell.gateway(entry.gateway)
            return self.openshell.gateway(gateway_name)

        owner = owner_of(self.engine, name, self.options.timeout, sandbox_id, find_gateway)
        identity = Identity(name, self.engine.root, sandbox_id)
        return Sandbox(identity, owner, self.options, self.report, find_entry, deployment)
