"""Verify that a replacement container can use the GPUs that the original could."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ..core.errors import Code, Failure
from ..core.text import some_of
from ..engine.container import Container
from ..engine.gpu_request import NODES
from ..owners.base import PROBE_SECONDS
from ..sandbox.sandbox import Sandbox

# A node can be there and still be refused, by its mode or by the device cgroup. So each is opened.
_OPEN_NODES = (
    "for node in /dev/nvidia[0-9]* /dev/nvidiactl /dev/nvhost-gpu /dev/nvmap /dev/dri/renderD* /dev/kfd /dev/dxg;"
    ' do if test -c "$node" && (: <>"$node") 2>/dev/null; then echo "$node"; fi; done'
)
_LISTED = re.compile(r"^(?:GPU (\d{1,3}):| +MIG )(?:.{0,200}\(UUID: ([\w/-]{1,80})\))?", re.MULTILINE | re.ASCII)
_OPENED = re.compile(r"^/dev/[\w/-]{1,40}$", re.MULTILINE | re.ASCII)


def gpu_evidence(sandbox: Sandbox, container: Container) -> list[str]:
    """Return the evidence that the original container can use a GPU. Call it before the stop."""
    if not _is_given_gpu(container):
        return []
    if container.status != "running":
        sandbox.warn(f"{container.describe_run()}, so its replacement's GPU cannot be compared with its own")
        return []
    # One that cannot answer may be the one that most needs replacing.
    with sandbox.warn_on_failure("see whether the original can use a GPU"):
        return [names[0] for names in _evidence(sandbox, container.id)]
    return []


def prove(sandbox: Sandbox, container_id: str, expected: Sequence[str]) -> None:
    """Raise unless the container shows all the `expected` evidence of a GPU."""
    if not expected:
        return
    found = {name for names in _evidence(sandbox, container_id) for name in names}
    if lost := sorted({*expected} - found):
        message = f"the replacement cannot use a GPU as the original could: it lacks {some_of(lost)}"
        hint = "Run `nvidia-smi` on the host, and check the GPU's container runtime or CDI files."
        raise Failure(Code.SETTINGS_DIFFER, message, hint=hint, reason="gpu-lost")


def _is_given_gpu(container: Container) -> bool:
    settings = container.host_config
    paths = [device.get("PathInContainer") or "" for device in settings.get("Devices") or []]
    paths += [mount["Destination"] for mount in container.mounts]
    if settings.get("DeviceRequests") or settings.get("Privileged") or "nvidia" in str(settings.get("Runtime")):
        return True
    return bool(container.env_values("NVIDIA_VISIBLE_DEVICES")) or any(path.startswith(NODES) for path in paths)


def _evidence(sandbox: Sandbox, container_id: str) -> list[list[str]]:
    """Return the names of each usable GPU and device node, the best name first.

    A UUID is best, since inside a container any GPU can be number 0.
    """
    listed = _LISTED.findall(_output(sandbox, container_id, ["nvidia-smi", "-L"]))
    opened = _OPENED.findall(_output(sandbox, container_id, ["sh", "-c", _OPEN_NODES]))
    named = (
        [f"{name} in nvidia-smi" for name in (uuid, number and f"GPU {number}") if name] for number, uuid in listed
    )
    return [*filter(None, named), *([node] for node in opened)]


def _output(sandbox: Sandbox, container_id: str, argv: list[str]) -> str:
    """Return a command's output, or nothing if it fails, since an image need not have the program."""
    output = sandbox.engine.run(container_id, argv, seconds=PROBE_SECONDS)
    return "" if output.status else output.stdout
