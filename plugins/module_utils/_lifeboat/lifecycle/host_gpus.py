"""Check that the host can give a container its GPU at the next start.

A running container keeps its GPU through a broken driver or toolkit, and would not get it again after a stop.
"""

from __future__ import annotations

import re
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..core.errors import Code, Failure
from ..core.memo import cached_property
from ..engine import gpu_request
from ..engine.client import Engine
from ..engine.container import STOPPED, Container
from ..engine.gpu_request import GpuRequest
from ..host import account, cdi, gpu, machine, processes
from ..host.gpu import Gpus
from ..host.machine import Machine
from ..sandbox.sandbox import Sandbox

_TOOLKIT = _LEGACY_HOOK, _CDI_HOOK = "nvidia-container-runtime-hook", "nvidia-cdi-hook"
_REFRESH_UNIT = "nvidia-cdi-refresh.service"
_AMD_TOOLKIT = "amd-container-runtime"
# Docker says this from API 1.50 on.
_REJECTED_FILE = re.compile(r"spec file (/.*?): failed to load CDI Spec")


class HostGpus:
    """The host's GPUs and CDI specs, each read once, at first use."""

    def __init__(self, seconds: float, root: Path = machine.ROOT) -> None:
        self._seconds = seconds
        self._root = root
        self._specs: dict[tuple[str, ...], cdi.Specs] = {}

    @cached_property
    def machine(self) -> Machine:
        return machine.identify(self._root)

    @cached_property
    def gpus(self) -> Gpus | None:
        return gpu.look(self.machine, self._seconds)

    def specs(self, engine_info: dict[str, Any]) -> cdi.Specs:
        directories = tuple(engine_info.get("CDISpecDirs") or cdi.DEFAULT_DIRECTORIES)
        if directories not in self._specs:
            rejected = _REJECTED_FILE.findall("\n".join(engine_info.get("Warnings") or ()))
            self._specs[directories] = cdi.Specs(self.machine.root, directories, rejected)
        return self._specs[directories]

    def describe(self, engine_info: dict[str, Any]) -> dict[str, Any] | None:
        """Return the GPUs and the state of their CDI specs for a result, or None if the host has none."""
        if self.gpus is None:
            return None
        specs = self.specs(engine_info)
        verdict = specs.check(self.gpus)
        return {**self.gpus.describe(), "cdi": {"state": verdict.state, "detail": verdict.detail, "files": specs.files}}

    def request_of(self, engine: Engine, container: Container) -> GpuRequest:
        """Return what a container asks of NVIDIA's GPUs."""
        request = gpu_request.of(container)
        request.add_cdi(engine.cdi_devices(container.id))
        if (names := engine.gpus_of_any_vendor(container.id)) and self.gpus:
            request.add_cdi([f"{cdi.VENDOR}gpu={name}" for name in names])
        return request

    def obstacle(self, sandbox: Sandbox, container: Container) -> Failure | None:
        """Return what would keep the container from its GPU at its next start, if anything."""
        request = self.request_of(sandbox.engine, container)
        if not request or (request.needs_toolkit and _is_installed(_AMD_TOOLKIT) and self.gpus is None):
            return None
        when = "if it were started" if container.run_state == STOPPED else "back after a stop"
        for reason, why, commands in self._obstacles(sandbox, request):
            message = f"{sandbox.name} would not get its GPU {when}: {why}"
            return Failure(Code.GPU_UNAVAILABLE, message, reason=reason, commands=commands)
        return None

    def _obstacles(self, sandbox: Sandbox, request: GpuRequest) -> Iterator[tuple[str, str, list[str]]]:
        """Yield the reason, the explanation and the fixing commands of each obstacle."""
        engine = sandbox.engine
        if request.gpus:
            if self.gpus is None or self.gpus.fault:
                yield "no-driver", (self.gpus and self.gpus.fault) or "the host has no NVIDIA GPU or driver", []
            else:
                yield from (("gpu-missing", why, []) for why in _missing_gpus(self.gpus, request))
        if _brings_own_toolkit(engine):
            return
        for node in request.nodes:
            if cdi.is_missing(self.machine.root / node.lstrip("/")):
                yield "gpu-missing", f"{node} is gone", []
        yield from (("runtime-missing", why, []) for why in _missing_runtimes(engine, request))
        if devices := [*request.cdi_devices, *self._cdi_devices_for_gpus(engine, request)]:
            verdict = self.specs(engine.info).check(self.gpus, devices)
            if verdict.state == cdi.UNKNOWN:
                sandbox.warn(f"could not check that it can be given its GPU again: {verdict.detail}")
            elif verdict.state != cdi.OK:
                would_fix = verdict.file or verdict.state == cdi.ABSENT
                yield f"cdi-{verdict.state}", str(verdict.detail), [self._generate(verdict.file)] if would_fix else []

    def _cdi_devices_for_gpus(self, engine: Engine, request: GpuRequest) -> list[str]:
        """Return the CDI devices through which the engine would serve `--gpus`, if it would."""
        if not (engine.serves_gpus_by_cdi and request.cdi_for_gpus and _is_installed(_CDI_HOOK)):
            return []
        falls_back = _is_installed(_LEGACY_HOOK) and not self.specs(engine.info).may_be_resolved(request.cdi_for_gpus)
        return [] if falls_back else request.cdi_for_gpus

    def _generate(self, file: Path | None) -> str:
        """Return the command that writes a CDI file anew. The toolkit's service would not keep one in /etc fresh."""
        has_service = any((self._root / top / "systemd/system" / _REFRESH_UNIT).exists() for top in ("etc", "usr/lib"))
        if has_service and (file is None or file.parent.match("run/cdi")):
            return f"sudo systemctl restart {_REFRESH_UNIT}"
        return shlex.join(["sudo", "nvidia-ctk", "cdi", "generate", f"--output={file or '/etc/cdi/nvidia.yaml'}"])


def _brings_own_toolkit(engine: Engine) -> bool:
    """Return whether the engine brings its own toolkit, which this host's directories do not show."""
    return str(engine.info.get("OperatingSystem")).startswith("Docker Desktop") or engine.root.startswith("/var/snap/")


def _is_installed(program: str) -> bool:
    return shutil.which(program, path=account.search_path()) is not None


def _missing_gpus(gpus: Gpus, request: GpuRequest) -> Iterator[str]:
    if gpus.is_listed:
        for name in request.gpus:
            if (name.isdigit() or name.startswith("GPU-")) and not gpus.find(name):
                yield f"nvidia-smi no longer lists GPU {name}"
        if request.at_least > len(gpus.devices):
            yield f"it asks for {request.at_least} GPUs, and nvidia-smi lists {len(gpus.devices)}"


def _missing_runtimes(engine: Engine, request: GpuRequest) -> Iterator[str]:
    if not engine.runs_nvidia_toolkit:
        return
    if request.runtime:
        known = (engine.info.get("Runtimes") or {}).get(request.runtime)
        if known is None:
            yield f"the engine no longer has the runtime {request.runtime}"
        elif known.get("path") and not _is_installed(known["path"]):
            yield f"{known['path']}, the program of the runtime {request.runtime}, is not installed"
    if request.needs_toolkit and not any(map(_is_installed, _TOOLKIT)):
        yield "the NVIDIA Container Toolkit is not installed"
    if request.needs_engine_cdi and not engine.info.get("CDISpecDirs"):
        yield "CDI is turned off in the engine"


def check_available(sandbox: Sandbox, container: Container) -> None:
    """Raise if the container would not get its GPU at its next start, unless `check_gpu` is off."""
    if sandbox.options.check_gpu and (obstacle := HostGpus(sandbox.options.timeout).obstacle(sandbox, container)):
        raise obstacle


def check_before_stop(sandbox: Sandbox, container: Container) -> None:
    if container.run_state != STOPPED:
        check_available(sandbox, container)


def check_before_start(sandbox: Sandbox, container: Container) -> None:
    """Check the GPU only if a failed start would be final. Otherwise the engine is the better judge."""
    if container.run_state == STOPPED and sandbox.owner.capabilities.failure_can_be_final:
        check_available(sandbox, container)


def check_idle(sandbox: Sandbox, container: Container) -> None:
    """Raise if the container's GPU is busy. One that does not run has nothing on its GPU to lose."""
    host = HostGpus(sandbox.options.timeout)
    request = host.request_of(sandbox.engine, container)
    if container.run_state == STOPPED or not request.gpus or not (gpus := host.gpus):
        return
    named = [gpus.find(name) for name in request.gpus]
    work = gpus.busy_reason([device for device in named if device] if all(named) else gpus.devices)
    for _uuid, pid in gpus.processes:
        if processes.is_in_container(pid, container.id):
            work = work or f"its own process {pid} computes on it"
    if work:
        raise Failure(Code.GPU_BUSY, f"the GPU of {sandbox.name} is busy: {work}")
