"""Convert Ansible's markup to Markdown. The library's own formatter escapes every punctuation mark, and writes HTML."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from antsibull_docs_parser import dom
from antsibull_docs_parser.format import LinkProvider
from antsibull_docs_parser.md import MDFormatter, to_md
from antsibull_docs_parser.parser import Context, parse

from .sources import COLLECTION, DocumentationError


def page_of(kind: str, name: str) -> str:
    """Return the file name of a plugin's or a role's page."""
    return f"{name}_{kind}.md"


def code(text: object) -> str:
    """Format text as inline code."""
    return f"`` {text} ``" if "`" in str(text) else f"`{text}`"


def _linked(name: str, url: str | None) -> str:
    return f"[{code(name.removeprefix(f'{COLLECTION}.'))}]({url})" if url else code(name)


class _Links(LinkProvider):
    def plugin_link(self, plugin: dom.PluginIdentifier) -> str | None:
        collection, _dot, name = plugin.fqcn.rpartition(".")
        return page_of(plugin.type, name) if collection == COLLECTION else None


class _Formatter(MDFormatter):
    def format_error(self, part: dom.ErrorPart) -> str:
        raise DocumentationError(part.message)

    def format_text(self, part: dom.TextPart) -> str:
        return re.sub(r"([\\`*<\[\]]|\b_|_\b)", r"\\\1", part.text)

    def format_bold(self, part: dom.BoldPart) -> str:
        return f"**{part.text}**"

    def format_code(self, part: dom.CodePart) -> str:
        return code(part.text)

    def format_env_variable(self, part: dom.EnvVariablePart) -> str:
        return code(part.name)

    def format_option_value(self, part: dom.OptionValuePart) -> str:
        return code(part.value)

    def format_module(self, part: dom.ModulePart, url: str | None) -> str:
        return _linked(part.fqcn, url)

    def format_plugin(self, part: dom.PluginPart, url: str | None) -> str:
        return _linked(part.plugin.fqcn, url)

    def format_option_name(self, part: dom.OptionNamePart, url: str | None) -> str:
        return self._name(part)

    def format_return_value(self, part: dom.ReturnValuePart, url: str | None) -> str:
        return self._name(part)

    @staticmethod
    def _name(part: dom.OptionNamePart | dom.ReturnValuePart) -> str:
        name = code(part.name if part.value is None else f"{part.name}: {part.value}")
        return f"{name} of {_linked(part.plugin.fqcn, _Links().plugin_link(part.plugin))}" if part.plugin else name


def paragraphs(text: str | Sequence[str]) -> list[str]:
    """Convert a description into paragraphs of Markdown."""
    return [to_md([each], formatter=_Formatter(), link_provider=_Links()) for each in parse(text, Context())]


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Format a Markdown table."""
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])
