"""Write the tables of the runbook, from the codes in the source and their meanings in runbook.yml."""

from __future__ import annotations

import argparse
import re
import sys
from collections import Counter
from pathlib import Path

import yaml
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.core.errors import Code
from ansible_collections.lifeboat.recovery.plugins.plugin_utils._fleet.backup_faults import HINTS

# Each code's `meaning`, and its `advice` if it has any.
Table = dict[str, dict[str, str]]

_MEANINGS = Path(__file__).resolve().with_suffix(".yml")
_PLUGINS = _MEANINGS.parents[1] / "plugins"
_LAYERS = {code.public_name: code.layer for code in Code}
_HINTS = {**HINTS, **{code.public_name: code.hint for code in Code}}
# Findings and the report's codes have no enum, so they are found where they are made.
_LITERAL_CODE = re.compile(r'(?:\bfinding\(\s*|(?<![\w.])error\(\s*|"code": |code, hint = )"([a-z-]+)"')
_MARKED = re.compile(r'(?s)(<!-- Table "([\w-]+)", generated [^\n]*-->\n).*?(<!-- End of table "\2"\. -->)')


def codes_in_source() -> set[str]:
    """Return every error code, finding and code of the report."""
    return {*_HINTS, *(code for file in _PLUGINS.rglob("*.py") for code in _LITERAL_CODE.findall(file.read_text()))}


def mistakes(tables: dict[str, Table], page: str) -> list[str]:
    """Return a sentence for each way in which the meanings disagree with the source or the page."""
    codes = codes_in_source()
    entries = {code: entry or {} for table in tables.values() for code, entry in table.items()}
    explained = {code for code, entry in entries.items() if entry.get("meaning")}
    advised = {code for code, entry in entries.items() if entry.get("advice")}
    counts = Counter(code for table in tables.values() for code in table)
    marked = {found[2] for found in _MARKED.finditer(page)}
    wrong = {
        "has no meaning": codes - explained,
        "has a meaning, but the source has no such code": entries.keys() - codes,
        "needs advice, since it takes no hint from the source": (codes & explained) - advised - _HINTS.keys(),
        "has a key other than meaning and advice": {
            code for code, entry in entries.items() if entry.keys() - {"meaning", "advice"}
        },
        "is in more than one table": {code for code, count in counts.items() if count > 1},
        "is a table that has no pair of markers in the page": tables.keys() - marked,
        "is marked in the page, but there is no such table": marked - tables.keys(),
    }
    return [f"`{name}` {complaint}" for complaint, names in wrong.items() for name in sorted(names)]


def markdown(table: Table) -> str:
    """Return a table as Markdown. Only a table of the modules' errors has a column for the layer."""
    has_layers = any(code in _LAYERS for code in table)

    def row(code: str, layer: str, meaning: str, step: str) -> str:
        cells = [code, layer, meaning, step] if has_layers else [code, meaning, step]
        return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |\n"

    lines = [row("Code", "Layer", "Meaning", "What to do"), row("---", "---", "---", "---")]
    for code, entry in table.items():
        step = f"{_HINTS.get(code, '')} {entry.get('advice', '')}".strip()
        lines.append(row(f"`{code}`", _LAYERS.get(code, ""), entry["meaning"], step))
    return "".join(lines)


def main() -> None:
    """Replace each marked table of the page, or exit with the mistakes and leave the page as it is."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("page", type=Path, help="the page to rewrite; only the text between its markers changes")
    parser.add_argument("--meanings", type=Path, default=_MEANINGS, help="another file than runbook.yml")
    arguments = parser.parse_args()
    tables, page = yaml.safe_load(arguments.meanings.read_text()), arguments.page.read_text()
    if found := mistakes(tables, page):
        sys.exit("\n".join(f"{arguments.meanings}: {mistake}" for mistake in found))
    arguments.page.write_text(_MARKED.sub(lambda old: f"{old[1]}\n{markdown(tables[old[2]])}\n{old[3]}", page))


if __name__ == "__main__":
    main()
