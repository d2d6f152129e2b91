"""Work out what a container's settings ask of the host's GPUs at each start."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ..host import cdi
from .container import Container

NODES = ("/dev/nvidia", "/dev/nvhost", "/dev/nvmap", "/dev/nvgpu", "/dev/dri", "/dev/kfd", "/dev/dxg")
ALL = "all"


@dataclass
class GpuRequest:
    """The GPUs, runtime and device nodes that a container needs. It is false if it needs none."""

    # Each an index, a UUID or `all`, however it was asked for.
    gpus: list[str] = field(default_factory=list)
    at_least: int = 0
    cdi_devices: list[str] = field(default_factory=list)
    # Whether the engine itself reads the CDI files, and not NVIDIA's runtime.
    needs_engine_cdi: bool = False
    # Whether it uses `--gpus`, which needs NVIDIA's container toolkit.
    needs_toolkit: bool = False
    # The CDI devices that `--gpus` stands for, on an engine that tries those first.
    cdi_for_gpus: list[str] = field(default_factory=list)
    runtime: str | None = None
    nodes: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.gpus or self.runtime or self.nodes)

    def add(self, names: list[str]) -> None:
        """Add GPUs, each named by an index, a UUID, `all` or a CDI name."""
        self.cdi_devices += [name for name in names if name.startswith(cdi.VENDOR)]
        self.gpus += [name.rpartition("=")[2] for name in names]

    def add_cdi(self, names: list[str]) -> None:
        """Add NVIDIA's CDI devices, and ignore those of other vendors."""
        self.add([name for name in names if name.startswith(cdi.VENDOR)])


def of(container: Container) -> GpuRequest:
    """Return what a container asks for through device requests, its runtime and its device nodes."""
    settings = container.host_config
    request = GpuRequest()
    for asked in settings.get("DeviceRequests") or ():
        _add_device_request(request, asked)
    if "nvidia" in (runtime := settings.get("Runtime") or ""):
        request.runtime = runtime
        visible = "".join(container.env_values("NVIDIA_VISIBLE_DEVICES")[-1:])
        request.add([name for name in visible.split(",") if name not in ("", "void", "none")])
    for device in settings.get("Devices") or ():
        source = device.get("PathOnHost") or ""
        if source.startswith(NODES) or (device.get("PathInContainer") or "").startswith(NODES):
            request.nodes.append(source)
        # A node's number need not be the GPU's index.
        if source.startswith("/dev/nvidia") and ALL not in request.gpus:
            request.gpus.append(ALL)
    return request


def _add_device_request(request: GpuRequest, asked: dict[str, Any]) -> None:
    driver = asked.get("Driver") or ""
    names = asked.get("DeviceIDs") or []
    capabilities = {capability for group in asked.get("Capabilities") or () for capability in group}
    if driver == "cdi":
        request.add_cdi(names)
        request.needs_engine_cdi = bool(request.cdi_devices)
    elif driver.startswith("nvidia") or (not driver and capabilities & {"gpu", "nvidia"}):
        request.needs_toolkit = True
        request.add(names or [ALL])
        count = asked.get("Count") or 0
        request.at_least = max(request.at_least, count)
        wanted = names or ([ALL] if count < 0 else map(str, range(count)))
        as_cdi = [name if "=" in name else f"{cdi.VENDOR}gpu={name}" for name in wanted]
        if driver == "nvidia.cdi":
            request.cdi_devices += as_cdi
        elif driver != "nvidia.runtime-hook":
            request.cdi_for_gpus += as_cdi
