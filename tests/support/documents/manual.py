"""Reads the README and the docs as a renderer would: headings, links and examples."""

import re
import textwrap

from support.collection import CHECKOUT

PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").rglob("*.md")), *sorted(CHECKOUT.glob("roles/*/*.md"))]
_FENCED = re.compile(r"(?ms)^( *)```(\w*)\n(.*?)^\1```$")


def label(page):
    return str(page.relative_to(CHECKOUT))


def examples(text, language):
    return [textwrap.dedent(found[3]) for found in _FENCED.finditer(text) if found[2] == language]


def commands(text):
    """List each command of the shell examples, on one line."""
    return [line for example in examples(text, "sh") for line in example.replace("\\\n", " ").splitlines()]


def _headings(text):
    # A comment in an example is no heading.
    blanked = _FENCED.sub(lambda found: " " * len(found[0]), text)
    return list(re.finditer(r"(?m)^#+ (.*)$", blanked))


def section(page, heading):
    """Return the text up to the next heading of any level."""
    text = (CHECKOUT / page).read_text()
    headings = _headings(text)
    position = [found[1] for found in headings].index(heading)
    return text[headings[position].end() : headings[position + 1].start() if headings[position + 1 :] else None]


def anchors(text):
    found = set(re.findall(r'<a (?:id|name)="([^"]+)"', text))
    for heading in _headings(text):
        words = re.sub(r"\]\([^)]*\)", "", heading[1])
        slug = re.sub(r"[^\w -]", "", words.lower()).replace(" ", "-")
        found.add(next(name for name in (slug, *(f"{slug}-{count}" for count in range(1, 99))) if name not in found))
    return found


def links(text):
    """List the links within the repository."""
    prose = re.sub(r"`[^`\n]*`", "", _FENCED.sub("", text))
    return [target for target in re.findall(r"\]\(([^)\s]+)\)", prose) if "://" not in target]
