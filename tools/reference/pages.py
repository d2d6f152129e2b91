"""Build each page of the reference as blocks of Markdown."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import groupby

from .markup import code, page_of, paragraphs, table
from .sources import COLLECTION, COMMON, Doc, Subject, fragment, subjects

_COMMON_PAGE = "common_options.md"
_HEADINGS = {
    "callback": "Callback",
    "module": "Modules",
    "filter": "Filters",
    "inventory": "Inventory",
    "role": "Roles",
}


def _flattened(entries: Doc, prefix: str = "") -> Iterator[tuple[str, Doc]]:
    """Yield options or return values at every depth, with their dotted names."""
    for name, entry in entries.items():
        yield prefix + name, entry
        inner = entry.get("suboptions") or entry.get("options") or entry.get("contains") or {}
        yield from _flattened(inner, f"{prefix}{name}{'[]' if entry.get('type') == 'list' else ''}.")


def _value(value: object) -> str:
    return code(value if value and isinstance(value, str) else json.dumps(value))


def _type(entry: Doc) -> str:
    return f"list of {entry['elements']}" if "elements" in entry else str(entry.get("type", "str"))


def _meaning(entry: Doc) -> str:
    lines = paragraphs(entry["description"])
    if "choices" in entry:
        lines.append(f"Choices: {', '.join(map(_value, entry['choices']))}.")
    if entry.get("returned", "success") != "success":
        lines.append(f"Returned: {paragraphs(entry['returned'])[0]}.")
    if entry.get("sample"):
        lines.append(f"Sample: {_value(entry['sample'])}")
    return "<br>".join(lines)


def _default(option: Doc) -> str:
    if option.get("required"):
        return "**required**"
    return "" if option.get("default") is None else _value(option["default"])


def _options(options: Doc) -> str:
    rows = [(code(name), _type(option), _default(option), _meaning(option)) for name, option in _flattened(options)]
    return table(("Name", "Type", "Default", "Meaning"), rows)


def _lists(doc: Doc) -> Iterator[str]:
    for key in ("requirements", "notes"):
        if key in doc:
            yield f"## {key.capitalize()}"
            yield "\n".join(f"- {line}" for line in paragraphs(doc[key]))


def _modes(attributes: Doc) -> str:
    rows = [
        (code(name), mode["support"], " ".join(paragraphs(mode.get("details", []))))
        for name, mode in attributes.items()
    ]
    return table(("Mode", "Support", "Details"), rows)


def _page(subject: Subject) -> Iterator[str]:
    """Yield the blocks of a plugin's or a role's page."""
    doc = subject.doc
    yield f"# {COLLECTION}.{subject.name} ({subject.kind})"
    yield f"{doc['short_description']}."
    yield from paragraphs(doc["description"])
    if subject.examples:
        yield "## Examples"
        yield f"```yaml\n{subject.examples}\n```"
    if not doc["options"]:
        return
    yield "## Variables" if subject.kind == "role" else "## Options"
    if "positional" in doc:
        yield f"`_input` is the value before the pipe. The order is {code(doc['positional'])}."
    yield _options(doc["options"])
    for name in doc.get("extends_documentation_fragment", ()):
        if name == COMMON:
            yield f"It also takes the [options of all modules]({_COMMON_PAGE})."
        elif not name.startswith(f"{COLLECTION}."):
            yield f"It also takes the options of {code(name)}, which `ansible-doc` lists."
    if "attributes" in doc:
        yield "## Check mode and diff"
        yield _modes(doc["attributes"])
    yield from _lists(doc)
    if subject.returns:
        yield "## Return values"
        rows = [(code(name), _type(entry), _meaning(entry)) for name, entry in _flattened(subject.returns)]
        yield table(("Name", "Type", "Meaning"), rows)


def _common_page() -> Iterator[str]:
    doc = fragment(COMMON)
    yield "# Options of all modules"
    yield f"To set them once for a play, give `module_defaults` for `group/{COLLECTION}.sandbox`."
    yield _options(doc["options"])
    yield "## Check mode and diff"
    rows = [(code(name), " ".join(paragraphs(mode["description"]))) for name, mode in doc["attributes"].items()]
    yield table(("Mode", "Meaning"), rows)
    yield from _lists(doc)


def _index(all_subjects: list[Subject]) -> Iterator[str]:
    yield "# Reference"
    yield (
        f"Each name is short for `{COLLECTION}.NAME`, and `ansible-doc` shows the same text. The modules share"
        f" [options and requirements]({_COMMON_PAGE}), and [error codes](../errors.md)."
    )
    for kind, alike in groupby(all_subjects, lambda subject: subject.kind):
        yield f"## {_HEADINGS[kind]}"
        rows = [(f"[{code(each.name)}]({page_of(kind, each.name)})", each.doc["short_description"]) for each in alike]
        yield table(("Name", "Does"), rows)


def all_pages() -> dict[str, tuple[str, list[str]]]:
    """Return each page's source and blocks, by the name of its file."""
    found = subjects()
    return {
        "README.md": ("plugins and roles", list(_index(found))),
        _COMMON_PAGE: ("plugins/doc_fragments/_connection.py", list(_common_page())),
        **{page_of(each.kind, each.name): (each.source, list(_page(each))) for each in found},
    }
