"""Write the reference of the public plugins and the roles, as Markdown."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from .pages import all_pages
from .sources import DocumentationError


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="where to write; pages that are no longer generated are removed")
    directory = parser.parse_args().directory
    try:
        pages = all_pages()
    except DocumentationError as error:
        sys.exit(str(error))
    directory.mkdir(parents=True, exist_ok=True)
    for file in directory.glob("*.md"):
        if file.read_text().startswith("<!-- Generated from "):
            file.unlink()
    for name, (source, blocks) in pages.items():
        notice = f"<!-- Generated from {source} by ./dev docs. -->"
        (directory / name).write_text("\n\n".join([notice, *blocks]) + "\n")


main()
