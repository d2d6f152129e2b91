"""Read the documentation from the source. `ansible-doc` would give other text on each release of Ansible."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

ROOT = Path(__file__).resolve().parents[2]
COLLECTION = "lifeboat.recovery"
COMMON = f"{COLLECTION}._connection"
_DIRECTORIES = {"module": "modules", "filter": "filter", "inventory": "inventory", "callback": "callback"}

Doc = dict[str, Any]


class DocumentationError(Exception):
    """The documentation has invalid markup, or disagrees with the source."""


@dataclass(frozen=True)
class Subject:
    """A plugin or role that gets a page."""

    kind: str
    name: str
    source: str
    doc: Doc
    examples: str = ""
    returns: Doc = field(default_factory=dict)


def _strings_in(file: Path) -> dict[str, str]:
    """Return the string constants that a Python file assigns, by name."""
    return {
        ast.unparse(node.targets[0]): node.value.value
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)
    }


def _load(file: Path) -> Doc:
    return dict(yaml.safe_load(file.read_text()))


def fragment(full_name: str) -> Doc:
    """Return one of the collection's documentation fragments."""
    file = ROOT / f"plugins/doc_fragments/{full_name.removeprefix(f'{COLLECTION}.')}.py"
    return dict(yaml.safe_load(_strings_in(file)["DOCUMENTATION"]))


def _plugin(kind: str, file: Path) -> Subject:
    """Read a plugin, with the options of its fragments except those that all modules have."""
    strings = _strings_in(file)
    doc = yaml.safe_load(strings["DOCUMENTATION"])
    ours = [name for name in doc.get("extends_documentation_fragment", ()) if name.startswith(f"{COLLECTION}.")]
    options = dict(doc.get("options", {}))
    for name in ours:
        if name != COMMON:
            options.update(fragment(name)["options"])
    first = {name: options[name] for name in ("name", "container_id") if name in options}
    doc["options"] = {**first, **options}
    returns = yaml.safe_load(strings.get("RETURN", "")) or {}
    return Subject(kind, file.stem, str(file.relative_to(ROOT)), doc, strings["EXAMPLES"].strip(), returns)


def _role(directory: Path) -> Subject:
    """Read a role. The defaults shown are those that take effect, which its argument spec only repeats."""
    file = directory / "meta/argument_specs.yml"
    source = str(file.relative_to(ROOT))
    doc = _load(file)["argument_specs"]["main"]
    defaults = {name: value for name, value in _load(directory / "defaults/main.yml").items() if name[0] != "_"}
    if undocumented := defaults.keys() - doc["options"].keys():
        raise DocumentationError(f"{source} lacks {min(undocumented)}, which has a default")
    for name, option in doc["options"].items():
        if option.setdefault("default", defaults.get(name)) != defaults.get(name):
            raise DocumentationError(f"{source} gives {name} another default than defaults/main.yml does")
    return Subject("role", directory.name, source, doc)


def subjects() -> list[Subject]:
    """Return every public plugin and role."""
    plugins = [
        _plugin(kind, file)
        for kind, directory in _DIRECTORIES.items()
        for file in sorted((ROOT / "plugins" / directory).glob("[!_]*.py"))
    ]
    return [*plugins, *(_role(file.parents[1]) for file in sorted(ROOT.glob("roles/*/meta/argument_specs.yml")))]
