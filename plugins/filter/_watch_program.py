# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: _watch_program
short_description: Pack this collection as a zip that Python can run
version_added: 1.0.0
author: The lifeboat.recovery authors (!UNKNOWN)
description:
  - Private to the role C(lifeboat.recovery.watch). It can change in any release.
options:
  _input:
    description: The path of that role.
    type: str
"""

EXAMPLES = r"""
program: "{{ role_path | lifeboat.recovery._watch_program }}"
"""

RETURN = r"""
_value:
  description: The zip in base64. The same files give the same bytes.
  type: str
"""

import base64
import io
import zipfile
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any

_PARTS = ("meta", "playbooks", "plugins", "roles")
_INSIDE = PurePosixPath("ansible_collections/lifeboat/recovery")
_MAIN = """import sys

from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.watch.run.main import main

sys.exit(main(sys.argv))
"""


def watch_program(role_path: str) -> str:
    """Return the collection as a reproducible, runnable zip in base64."""
    root = Path(role_path).parents[1]
    packed = io.BytesIO()
    found = (file.relative_to(root) for part in _PARTS for file in (root / part).rglob("*") if file.is_file())
    files = [file for file in found if not any(name.startswith((".", "__pycache__")) for name in file.parts)]
    contents = {str(_INSIDE / file): (root / file).read_bytes() for file in files}
    # Python finds a package that has no __init__.py only by an entry for its directory.
    contents.update({f"{directory}/": b"" for file in files for directory in list((_INSIDE / file).parents)[:-1]})
    contents["__main__.py"] = _MAIN.encode()
    with zipfile.ZipFile(packed, "w") as archive:
        for name in sorted(contents):
            archive.writestr(zipfile.ZipInfo(name), contents[name], zipfile.ZIP_DEFLATED)
    return base64.b64encode(packed.getvalue()).decode()


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {"_watch_program": watch_program}
