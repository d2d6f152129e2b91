"""Identify the kind of machine, by the platform names that NemoClaw uses."""

from __future__ import annotations

import re
import sys
from pathlib import Path
from typing import NamedTuple

from ..core.errors import Code, Failure
from ..core.text import one_line

STATION, SPARK, JETSON, WSL, LINUX = "station", "spark", "jetson", "wsl", "linux"
ROOT = Path("/")
_MODEL_FILES = ("sys/class/dmi/id/product_name", "sys/firmware/devicetree/base/model")
_TEGRA_NODES = ("dev/nvhost-gpu", "dev/nvhost-ctrl-gpu", "dev/nvhost-ctrl", "dev/nvmap")
NVIDIA = "0x10de"
# The PCI IDs of GB10 and GB300.
_BY_GPU = {"0x2e12": SPARK, "0x31c2": STATION, "0x31c3": STATION}
_BY_MODEL = (
    (SPARK, r"dgx[ _-]*spark"),
    (STATION, r"(?<![a-z0-9])p3830(?![a-z0-9])|dgx[ _-]*station|^(?=.*(?<![a-z])station).*gb300"),
    (JETSON, r"(?<![a-z])(jetson|tegra|thor|orin|xavier)(?![a-z])"),
)


class Machine(NamedTuple):
    """A machine's platform and model, and the directory under which its /sys, /proc and /dev are."""

    platform: str
    model: str | None
    root: Path

    @property
    def has_tegra_nodes(self) -> bool:
        return _has_tegra_nodes(self.root)


def require_linux() -> None:
    """Raise if this host does not run Linux."""
    if (platform := sys.platform) != "linux":
        message = f"this host runs {'macOS' if platform == 'darwin' else platform}, and only Linux is supported"
        raise Failure(Code.INVALID_INPUT, message, hint="Run the task on the Linux host that has the engine.")


def text_of(file: Path) -> str:
    """Return the text of a small kernel file, or an empty string if it cannot be read."""
    try:
        with open(file, "rb") as opened:
            return opened.read(1 << 16).replace(b"\0", b"").decode(errors="replace").strip()
    except OSError:
        return ""


def identify(root: Path = ROOT) -> Machine:
    """Identify the machine by its model name, its GPU, its device nodes or its kernel."""
    model = next(filter(None, (one_line(text_of(root / file)) for file in _MODEL_FILES)), None)
    for platform, pattern in _BY_MODEL:
        if re.search(pattern, (model or "").lower()):
            return Machine(platform, model, root)
    # Other makers' firmware need not name the platform.
    for slot in root.glob("sys/bus/pci/devices/*"):
        if (by_gpu := _BY_GPU.get(text_of(slot / "device"))) and text_of(slot / "vendor") == NVIDIA:
            return Machine(by_gpu, model, root)
    if _has_tegra_nodes(root):
        return Machine(JETSON, model, root)
    # WSL's own variables do not reach a timer or an SSH session.
    return Machine(WSL if "microsoft" in text_of(root / "proc/sys/kernel/osrelease").lower() else LINUX, model, root)


def _has_tegra_nodes(root: Path) -> bool:
    return any((root / node).exists() for node in _TEGRA_NODES)
