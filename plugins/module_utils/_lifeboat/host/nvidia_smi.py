"""Query nvidia-smi, with a timeout, since it hangs when its driver does."""

from __future__ import annotations

import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..core.errors import Failure
from ..core.text import one_line
from . import account, commands

# Without the persistence daemon, each call first brings up every GPU.
_MAX_SECONDS = 15.0
_NO_PERMISSION = 4
# A GPU with a corrupted infoROM usually works.
_USABLE_STATUSES = (0, 14)
_WSL_DIRECTORY = "usr/lib/wsl/lib"
_GPUS = "--query-gpu=index,uuid,driver_version,memory.total,utilization.gpu,name"
_PROCESSES = "--query-compute-apps=gpu_uuid,pid"


@dataclass(frozen=True)
class Device:
    """One GPU. What it does not report is None."""

    name: str
    index: int | None = None
    uuid: str | None = None
    memory_mib: int | None = None
    utilization: int | None = None


class Answer(NamedTuple):
    """The GPUs and driver version that nvidia-smi lists, and its error if it failed."""

    devices: tuple[Device, ...] = ()
    driver: str | None = None
    fault: str | None = None


def find(root: Path) -> str | None:
    """Return the path of nvidia-smi, or None if it is not installed."""
    return shutil.which("nvidia-smi", path=f"{account.search_path()}:{root / _WSL_DIRECTORY}")


def gpus(program: str, seconds: float) -> Answer:
    """List the GPUs. The answer is empty if this user lacks permission, which the engine may still have."""
    status, rows, stderr = _query(program, _GPUS, seconds)
    if status == _NO_PERMISSION:
        return Answer()
    # A GPU that has fallen off the bus shows as an error message among the rows.
    listed = [row for row in rows if len(row) >= 6 and _number(row[0]) is not None]
    devices = tuple(
        Device(one_line(", ".join(name)), _number(index), _known(uuid), _number(memory), _number(load))
        for index, uuid, _driver, memory, load, *name in listed
    )
    fault = None
    if status not in _USABLE_STATUSES or not devices:
        details = " ".join([*(", ".join(row) for row in rows if row not in listed), stderr]).strip()
        fault = one_line(f"nvidia-smi fails: {details or f'it lists no GPU, and its status is {status}'}")
    return Answer(devices, _known(listed[0][2]) if listed else None, fault)


def processes(program: str, seconds: float) -> list[tuple[str, int]]:
    """Return the GPU's UUID and the process ID for each process that computes on a GPU."""
    _status, rows, _stderr = _query(program, _PROCESSES, seconds)
    return [(row[0], pid) for row in rows if len(row) == 2 and (pid := _number(row[1]))]


def _query(program: str, query: str, seconds: float) -> tuple[int | None, list[list[str]], str]:
    """Return the status, the CSV rows and stderr. If it could not run, the status is None and the text says why."""
    argv = [program, query, "--format=csv,noheader,nounits"]
    seconds = min(seconds, _MAX_SECONDS)
    try:
        status, stdout, stderr = commands.run(argv, "nvidia-smi", seconds, stdin=subprocess.DEVNULL)
    except subprocess.TimeoutExpired:
        return None, [], f"it did not answer in {seconds:g} s"
    except (OSError, Failure) as error:
        return None, [], str(error)
    return status, [line.strip().split(", ") for line in stdout.splitlines()[:1000] if line.strip()], stderr


def _known(text: str) -> str | None:
    """Return a value, or None for the `[N/A]` or `[Not Supported]` of a GPU that cannot report it."""
    return text if re.fullmatch(r"[\w.-]{1,80}", text) else None


def _number(text: str) -> int | None:
    return int(text) if re.fullmatch(r"[0-9]{1,12}", text) else None
