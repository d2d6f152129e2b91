"""Identify the kind of machine, by the platform names that NemoClaw uses."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from ..core.text import one_line

STATION, SPARK, JETSON, WSL, LINUX = "station", "spark", "jetson", "wsl", "linux"
ROOT = Path("/")
_MODEL_FILES = ("sys/class/dmi/id/product_name", "sys/firmware/devicetree/base/model")
_TEGRA_NODES = ("dev/nvhost-gpu", "dev/nvhost-ctrl-gpu", "dev/nvhost-ctrl", "dev/nvmap")
_BY_MODEL = (
    (SPARK, r"dgx[ _-]*spark"),
    (STATION, r"(?<![a-z0-9])p3830(?![a-z0-9])|dgx[ _-]*station|^(?=.*(?<![a-z])station).*gb300"),
    (JETSON, r"(?<![a-z])(jetson|tegra|thor|orin|xavier)(?![a-z])"),
)


@dataclass(frozen=True)
class Machine:
    """A machine's platform and model, and the directory under which its /sys, /proc and /dev are."""

    platform: str
    model: str | None
    root: Path

    @property
    def has_tegra_nodes(self) -> bool:
        return _has_tegra_nodes(self.root)


def text_of(file: Path) -> str:
    """Return the text of a small kernel file, or an empty string if it cannot be read."""
    try:
        with open(file, "rb") as opened:
            return opened.read(1 << 16).replace(b"\0", b"").decode(errors="replace").strip()
    except OSError:
        return ""


def identify(root: Path = ROOT) -> Machine:
    """Identify the machine by its model name, its device nodes or its kernel."""
    model = next(filter(None, (one_line(text_of(root / file)) for file in _MODEL_FILES)), None)
    for platform, pattern in _BY_MODEL:
        if re.search(pattern, (model or "").lower()):
            return Machine(platform, model, root)
    if _has_tegra_nodes(root):
        return Machine(JETSON, model, root)
    # WSL's own variables do not reach a timer or an SSH session.
    return Machine(WSL if "microsoft" in text_of(root / "proc/sys/kernel/osrelease").lower() else LINUX, model, root)


def _has_tegra_nodes(root: Path) -> bool:
    return any((root / node).exists() for node in _TEGRA_NODES)
