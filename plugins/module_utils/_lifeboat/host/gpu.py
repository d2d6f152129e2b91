"""Detect the host's NVIDIA GPUs and their driver. If sysfs shows no sign of one, no program is run."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from . import nvidia_smi
from .machine import JETSON, LINUX, NVIDIA, WSL, Machine, text_of
from .nvidia_smi import Answer, Device

# A desktop on its own keeps a GPU at a few percent.
BUSY_PERCENT = 20
_DISPLAY_CLASS = "0x03"
_TEGRA_LOADS = ("sys/devices/platform/gpu.0/load", "sys/devices/gpu.0/load")


@dataclass(frozen=True)
class Gpus:
    """The host's GPUs, their driver, and the processes that compute on them."""

    devices: tuple[Device, ...]
    driver: str | None
    # Why no container could be given one now.
    fault: str | None
    # The kernel module's version, which its libraries must have too. Jetson and WSL have no such rule.
    module: str | None = None
    processes: tuple[tuple[str, int], ...] = ()

    @property
    def is_listed(self) -> bool:
        """Tell whether nvidia-smi listed them, so that a GPU that is not among them is really gone."""
        return any(device.index is not None for device in self.devices)

    def find(self, name: str) -> Device | None:
        """Find a GPU by its index, or by a prefix of its UUID."""
        for device in self.devices:
            if name == str(device.index) or (name.startswith("GPU-") and (device.uuid or "").startswith(name)):
                return device
        return None

    def busy_reason(self, devices: Sequence[Device]) -> str | None:
        """Describe what keeps one of these GPUs busy, or return None if all are idle."""
        for device in devices:
            if (device.utilization or 0) >= BUSY_PERCENT:
                return f"{device.name} is at {device.utilization}%"
            # One that is split with MIG reports no load.
            if device.utilization is None and any(uuid == device.uuid for uuid, _pid in self.processes):
                return f"a process computes on {device.name}"
        return None

    def describe(self) -> dict[str, Any]:
        """Return the facts for a module's result."""
        devices = [asdict(device) for device in self.devices]
        return {
            "devices": devices,
            "driver": self.driver,
            "fault": self.fault,
            "busy": bool(self.busy_reason(self.devices)),
        }


def look(machine: Machine, seconds: float) -> Gpus | None:
    """Detect the GPUs, or return None if the host has none. `seconds` limits each run of nvidia-smi."""
    cards = _cards(machine.root)
    module = _module_version(machine.root)
    if machine.platform == LINUX and not cards and not module:
        return None
    program = nvidia_smi.find(machine.root)
    answer = nvidia_smi.gpus(program, seconds) if program else Answer()
    if machine.platform == JETSON and machine.has_tegra_nodes:
        return _tegra(machine, answer)
    if machine.platform == WSL and not program:
        return None
    # Run by root, nvidia-smi loads the module.
    module = module or _module_version(machine.root)
    fault = answer.fault
    if machine.platform != WSL and not module and not answer.devices:
        fault = "the NVIDIA driver is not loaded"
    processes = nvidia_smi.processes(program, seconds) if program and answer.devices else []
    module_if_matched = None if machine.platform == JETSON else module
    return Gpus(answer.devices or cards, answer.driver or module, fault, module_if_matched, tuple(processes))


def _cards(root: Path) -> tuple[Device, ...]:
    """Return the NVIDIA display devices on the PCI bus."""
    found = []
    for slot in sorted(root.glob("sys/bus/pci/devices/*")):
        if text_of(slot / "vendor") == NVIDIA and text_of(slot / "class").startswith(_DISPLAY_CLASS):
            found.append(Device(f"NVIDIA device {text_of(slot / 'device')} at {slot.name}"))
    return tuple(found)


def _module_version(root: Path) -> str | None:
    version = re.search(r"^NVRM version: .*? ([0-9]+(?:\.[0-9]+)+)", text_of(root / "proc/driver/nvidia/version"))
    return version[1] if version else None


def _tegra(machine: Machine, answer: Answer) -> Gpus:
    """Describe a Jetson's GPU.

    Its device nodes show that the driver runs. nvidia-smi came with JetPack 6, and knows little more than the name.
    """
    device = answer.devices[0] if answer.devices else Device(machine.model or "Tegra")
    for file in _TEGRA_LOADS:
        with suppress(ValueError):
            device = replace(device, utilization=int(text_of(machine.root / file)) // 10)
    release = re.match(r"# R(\d+) \(release\), REVISION: ([\d.]+)", text_of(machine.root / "etc/nv_tegra_release"))
    return Gpus((device,), answer.driver or (f"{release[1]}.{release[2]}" if release else None), None)
