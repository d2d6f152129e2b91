"""Keep a new sandbox's command from running until its state is back.

OpenShell 0.1 cannot create a sandbox without starting it, nor change its command afterwards. So the command is a line
of shell that waits for a file, and then becomes the real one. That comes in a variable, since it may hold a secret.
"""

from __future__ import annotations

import io
import re
import shlex
import tarfile
from dataclasses import replace

from ...engine.files.filesystem import Filesystem
from ..containers import Launch
from .layout import GATE_DIRECTORY

_FILE = f"{GATE_DIRECTORY}/restored"
_VARIABLE = "LIFEBOAT_COMMAND"
_SCRIPT = (
    f'until [ -e {_FILE} ]; do sleep 1; done; set -- "${_VARIABLE}"; unset {_VARIABLE}; eval "exec $(printf %b "$1")"'
)
_COMMAND = ["sh", "-c", _SCRIPT]


def behind_gate(launch: Launch) -> Launch:
    """Return a launch that waits for `open_gate`. The default shell does nothing by itself, and stays as it is."""
    if not launch.command or launch.variables is None:
        return launch
    # OpenShell takes no line break in a value.
    words = shlex.join(launch.command).replace("\\", "\\\\").replace("\n", "\\n")
    return replace(launch, command=_COMMAND, variables={**launch.variables, _VARIABLE: words})


def without_gate(launch: Launch) -> Launch:
    """Undo `behind_gate`."""
    variables = dict(launch.variables or {})
    if launch.command != _COMMAND or _VARIABLE not in variables:
        return launch
    words = re.sub(r"\\(.)", lambda escape: "\n" if escape[1] == "n" else escape[1], variables.pop(_VARIABLE))
    return replace(launch, command=shlex.split(words), variables=variables)


def open_gate(files: Filesystem) -> None:
    """Let the command run from the next start on."""
    root, archive = files.holder("/"), io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for path, kind, mode in ((GATE_DIRECTORY, tarfile.DIRTYPE, 0o755), (_FILE, tarfile.REGTYPE, 0o444)):
            entry = tarfile.TarInfo(files.name_in(root, path))
            entry.type, entry.mode = kind, mode
            tar.addfile(entry)
    files.write(root, archive.getvalue())
    files.sync()
