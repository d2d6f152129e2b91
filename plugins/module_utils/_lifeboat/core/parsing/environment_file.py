"""Read a file of variables, as a user writes one for a shell or for systemd."""

from __future__ import annotations

import re
from pathlib import Path

from ..errors import Code, Failure, host_io
from ..io import bounded

_ASSIGNMENT = re.compile(r"""(?:export\s+)?([A-Za-z_]\w*)\s*=\s*(?:"(.*)"|'(.*)'|(.*))""", re.ASCII)
_EXPANDS = re.compile(r"[$`\\]")
_IS_UNCLEAR = re.compile(r"""["']|\s#""")


def read_variables(file: Path, option: str) -> dict[str, str]:
    """Parse an environment file of NAME=value lines, and refuse any line that is ambiguous."""
    with host_io(f"read `{option}`"):
        text = bounded.read_file(file, bounded.SMALL_FILE_BYTES).decode("utf-8-sig", "replace")
    variables = {}
    for number, line in enumerate(map(str.strip, re.split(r"\r\n?|\n", text)), 1):
        if line and not line.startswith("#"):
            if "\0" in line or not (found := _ASSIGNMENT.fullmatch(line)):
                raise Failure(Code.INVALID_INPUT, f"line {number} of {file} is not NAME=value")
            name, double_quoted, single_quoted, bare = found.groups("")
            if _EXPANDS.search(double_quoted) or _EXPANDS.search(bare) or _IS_UNCLEAR.search(bare):
                # A shell and systemd read these differently, and a wrong guess at a secret is hard to see.
                message = f"line {number} of {file} has a comment, a quote or an expansion in its value"
                hint = "Put the value itself in single quotes, and a comment on a line of its own."
                raise Failure(Code.INVALID_INPUT, message, hint=hint)
            variables[name] = double_quoted or single_quoted or bare
    return variables
