"""Parse the CLI's errors, which it colours, wraps at any point and prefixes with box-drawing characters."""

from __future__ import annotations

import re

from ..core.errors import Code, Failure
from ..core.known_secrets import quoted
from ..core.text import head, without_colour
from ..engine.client import Output

_GLYPHS = re.compile("[\u00d7\u2502\u251c\u2570\u2500\u25b6]")
_WRAP = re.compile("\n {0,8}\u2502 ")
_GATEWAY_DOWN = (
    *("failed to connect to gateway", "tcp connect error", "client error (Connect)", "transport error"),
    *("No active gateway", "No gateway configured", "Unknown gateway"),
)
_NOT_READY = (
    *("is not ready (phase:", "is no longer ready (phase:", "sandbox is not ready", "sandbox must be Ready"),
    *("operation is still pending", "timeout cleanup"),
    *("supervisor session not connected", "supervisor session disconnected"),
    *("relay channel dropped", "relay channel timed out", "relay open timed out"),
    *('message: "No such file or directory (os error 2)"', 'message: "Connection refused (os error 111)"'),
    *("exec relay closed before the command reported an exit status", "waiting for sandbox to reach"),
)
# A gRPC status comes in two formats: by its description, or by its name.
_STATUS_NAMES = {
    "The service is currently unavailable": "Unavailable",
    "Deadline expired before operation could complete": "DeadlineExceeded",
    "The system is not in a state required for the operation's execution": "FailedPrecondition",
}


def _lines(stderr: str) -> list[str]:
    lines = (" ".join(_GLYPHS.sub(" ", line).split()) for line in _WRAP.split(without_colour(head(stderr))))
    return [line for line in lines if line]


def unwrapped(stderr: str) -> str:
    """Return an error as one line, without colours, decoration or the prefix `Error:`."""
    return " ".join(_lines(stderr)).removeprefix("Error: ")


def _without_spaces(text: str) -> str:
    """Remove all whitespace and backslashes. A line can wrap inside a word, so whitespace is never compared."""
    return "".join(text.replace("\\", "").split())


class CliError:
    """An error of the CLI, normalized for matching phrases. A gRPC status reads `status: NAME` in either format."""

    def __init__(self, stderr: str) -> None:
        text = _without_spaces(unwrapped(stderr))
        for description, name in _STATUS_NAMES.items():
            text = text.replace(_without_spaces(f"code: '{description}'"), f"status:{name}")
        self._text = re.sub(r",details:\[\],metadata:MetadataMap\{headers:\{[^{}]*\}\}$", "", text).removesuffix(".")

    def has(self, *phrases: str) -> bool:
        """Return whether the error contains any of the phrases."""
        return any(_without_spaces(phrase) in self._text for phrase in phrases)

    def is_exactly(self, text: str) -> bool:
        return self._text == _without_spaces(text)

    @property
    def is_handoff(self) -> bool:
        """Return whether it is "sandbox is not ready", which the gateway can report briefly in the phase Ready."""
        return self.is_exactly('status: FailedPrecondition, message: "sandbox is not ready"')


def is_cli_error(output: Output) -> bool:
    """Return whether an error is the CLI's, and not that of the command that it ran. Only its format shows that."""
    return output.status == 1 and bool(re.match(r"\s*Error:\s+\u00d7", without_colour(head(output.stderr))))


def error_of(output: Output, doing: str) -> Failure:
    """Translate the output of a failed call into a Failure that says "cannot `doing`"."""
    error = CliError(output.stderr)
    code = Code.OPENSHELL_FAILED
    if error.has(*_GATEWAY_DOWN):
        code = Code.GATEWAY_UNREACHABLE
    elif error.has(*_NOT_READY):
        code = Code.SANDBOX_NOT_READY
    detail = quoted(*_lines(output.stderr)).removeprefix("Error: ")
    return Failure(code, f"cannot {doing}: {detail or f'exit status {output.status}'}")
