"""What one module call did, or in check mode would do. It is returned on failure too."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from .text import one_line


@dataclass
class CallResult:
    check_mode: bool = False
    actions: list[dict[str, str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    diffs: list[dict[str, Any]] = field(default_factory=list)
    # What a recreate or restore did not put in, each with its path and reason.
    left_out: list[dict[str, str]] = field(default_factory=list)
    # What the backup of a recreate lacks.
    gaps: dict[str, Any] | None = None
    # The module's return values. Only `operations` writes them.
    results: dict[str, Any] = field(default_factory=dict)

    def act(self, sandbox: str, action: str, detail: str) -> bool:
        """Record a change before it is made. Return False in check mode, where it must not be made."""
        self.actions.append({"sandbox": sandbox, "action": action, "detail": one_line(detail)})
        return not self.check_mode

    def warn(self, sandbox: str, message: str) -> None:
        line = one_line(f"{sandbox}: {message}")
        if line not in self.warnings:
            self.warnings.append(line)

    def absorb(self, other: CallResult) -> None:
        """Add the actions, warnings and diffs of work that ran in another thread."""
        self.actions += other.actions
        self.warnings += other.warnings
        self.diffs += other.diffs

    def diff(self, sandbox: str, before: dict[str, Any], after: dict[str, Any]) -> None:
        self.diffs.append({"before_header": sandbox, "after_header": sandbox, "before": before, "after": after})
