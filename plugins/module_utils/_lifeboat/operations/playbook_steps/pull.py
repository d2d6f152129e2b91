"""Implement the `_pull` module."""

from __future__ import annotations

from typing import Any

from ...core.call_result import CallResult
from ...core.errors import Code, Failure
from ...engine.provision import pulling
from ...sandbox.discovery.finder import SandboxFinder
from ...sandbox.options import Options


def run(options: Options, report: CallResult, params: dict[str, Any]) -> None:
    """Pull an image, and report a change only if that has brought another one."""
    if not params["image"]:
        raise Failure(Code.INVALID_INPUT, "lifeboat_pull needs an image, in lifeboat_image or in the sandbox's entry")
    engine, image = SandboxFinder(options, report).engine, params["image"]
    before = (engine.image(image) or {}).get("Id")
    if not report.check_mode:
        pulling.pull(engine, image)
    if before is None or before != (engine.image(image) or {}).get("Id"):
        report.act(params["name"] or "", "pull", image)
