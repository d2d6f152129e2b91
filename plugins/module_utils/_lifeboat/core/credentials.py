"""Take credentials out of a file's text, by the names that they stand under and by their shapes. No I/O."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from typing import Any

from .text import REDACTED, may_hold_credential, redact

_NAME_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_WORD = re.compile(
    r"(?:\w*(?:token|secret|passw(?:or)?d|passphrase|credential|apikey|privatekey)|pass|pwd|key|auth|authorization"
    r"|bearer|cookie|jwt|pem|dsn|seed|mnemonic)s?"
)
_PLACEHOLDER = re.compile(r"(?:Bearer )?(?:<redacted>|openshell:resolve:env:\w+|unused|\[STRIPPED_BY_MIGRATION\]|)")
# As in an environment, YAML, TOML, INI or commented JSON file.
_SETTING = re.compile(r"""(\s*(?:[-#]\s*|export\s+|//\S{0,200}:)?["']?([\w.-]{1,100})["']?\s*[:=][ \t]*)(.*)""")
_QUOTED_SETTING = re.compile(r"""(\\?"([\w.-]{1,100})\\?"\s?:\s?\\?")[^"]+""")
# Anywhere in a line of code, markup or prose. Group `name` decides, and group `value` goes.
_NAME = r"(?<![\w.-])(?P<name>[\w.-]{1,100})"
_INLINE_SETTINGS = tuple(
    re.compile(pattern)
    for pattern in (
        _NAME + r"""["']?(?:: ?\w{1,20})? {0,20}[:=] {0,20}(?P<q>\"{3}|\'{3})(?P<value>(?s:.{1,4000}?))(?P=q)""",
        _NAME + r"""["']?(?:: ?\w{1,20})? {0,20}[:=] {0,20}(?P<q>["'`])(?P<value>[^\n]{1,4000}?)(?P=q)""",
        r"<(?P<name>[\w:.-]{1,100})(?: [^<>]{0,200})?>(?P<value>[^<>]{1,4000})</",
        r"\*\*(?P<name>[\w -]{1,60})(?::\*\*|\*\*:) {0,4}(?P<value>\S+)",
        r"""\b(?:name|key): ?["']?(?P<name>[\w.-]{1,100})["']?,?\s{1,80}value: ?(?P<value>[^\n]+)""",
    )
)
# Passwords by their place in a command.
_ARGUMENTS = re.compile(
    r"""(\bcurl\b[^\n]{0,300}? (?:-u ?|--user[ =])|\b(?:mysql\w*|mariadb|sshpass)\b[^\n]{0,300}? -p ?"""
    r"""|\bmachine \S{1,200}\s{1,20}login \S{1,200}\s{1,20}password )(?:"[^"\n]*"|'[^'\n]*'|\S+)"""
)
_URL = re.compile(r"""(\bhttps?://[^\s/"'<>]{1,300}/)[^\s"'<>]+""")
_SHORTEST_KNOWN = 8


def is_secret_name(name: str) -> bool:
    words = [word.lower() for word in _NAME_WORDS.findall(name)]
    return "public" not in words and any(map(_SECRET_WORD.fullmatch, words))


class Cleaner:
    """A value that it has met as a credential, or is given, is also removed wherever else it stands."""

    def __init__(self) -> None:
        self._known: set[str] = set()
        # By how they begin, so that the time that a text takes does not grow with their number.
        self._lengths: dict[str, set[int]] = {}

    def learn(self, values: Iterable[str]) -> None:
        for value in values:
            if len(value) >= _SHORTEST_KNOWN and not _PLACEHOLDER.fullmatch(value):
                self._known.add(value)
                self._lengths.setdefault(value[:_SHORTEST_KNOWN], set()).add(len(value))

    def _without_known(self, text: str) -> str:
        """Values that overlap go as one."""
        kept, done = [], 0
        for start in range(len(text) - _SHORTEST_KNOWN + 1) if self._known else ():
            for length in self._lengths.get(text[start : start + _SHORTEST_KNOWN], ()):
                if start + length > done and text[start : start + length] in self._known:
                    kept += [text[done:start], REDACTED] if start >= done else []
                    done = min(start + length, len(text))
        return "".join([*kept, text[done:]])

    def text(self, text: str) -> str:
        text = self._without_known(text)
        text = _QUOTED_SETTING.sub(lambda found: found[1] + REDACTED if is_secret_name(found[2]) else found[0], text)
        text = _ARGUMENTS.sub(rf"\1{REDACTED}", redact(self._inline(text)))
        return _URL.sub(lambda found: found[1] + REDACTED if may_hold_credential(found[0]) else found[0], text)

    def _inline(self, text: str) -> str:
        def cleaned(found: re.Match[str]) -> str:
            if not is_secret_name(found["name"]) or _PLACEHOLDER.fullmatch(found["value"]):
                return found[0]
            self._learn_if_random(found["value"])
            start, end = (place - found.start() for place in found.span("value"))
            return found[0][:start] + REDACTED + found[0][end:]

        for setting in _INLINE_SETTINGS:
            text = setting.sub(cleaned, text)
        return text

    def variables(self, text: str) -> str:
        """Of an environment file, only the names stay."""
        lines = (
            (found[1] + REDACTED if (found := _SETTING.fullmatch(line)) else REDACTED) if line.strip() else line
            for line in text.split("\n")
        )
        return self.text("\n".join(lines))

    def file(self, text: str) -> str:
        try:
            data = json.loads(text)
            return (
                text
                if (clean := self.data(data)) == data and self.text(text) == text
                else json.dumps(clean, indent=2) + "\n"
            )
        except (ValueError, RecursionError):
            return self.text("\n".join(self._lines(self._inline(redact_blocks(text)).split("\n"))))

    def data(self, value: Any, *, is_secret: bool = False) -> Any:
        if isinstance(value, dict):
            # As in {"name": "API_KEY", "value": "..."}.
            is_pair = any(isinstance(name := value.get(key), str) and is_secret_name(name) for key in ("name", "key"))
            return {
                self.text(key): self.data(
                    item, is_secret=is_secret or is_secret_name(key) or (is_pair and key == "value")
                )
                for key, item in value.items()
            }
        if isinstance(value, list):
            flags = [isinstance(item, str) and item.startswith("-") and is_secret_name(item) for item in value]
            return [self.data(item, is_secret=is_secret or flag) for item, flag in zip(value, [False, *flags])]
        if value is None or isinstance(value, bool) or (isinstance(value, str) and _PLACEHOLDER.fullmatch(value)):
            return value
        if is_secret:
            self._learn_if_random(str(value))
            return REDACTED
        return self.text(value) if isinstance(value, str) else value

    def _learn_if_random(self, value: str) -> None:
        """A plain word under `auth` is more likely a mode than a password, and would be removed from all prose."""
        self.learn([] if value.isalpha() and value.islower() and len(value) < 16 else [value])

    def _lines(self, lines: list[str]) -> Iterable[str]:
        # What is indented under a secret's name is part of it.
        depth = None
        for line in lines:
            indent = len(line) - len(line.lstrip())
            if depth is not None and (
                indent > depth or not line.strip() or (indent == depth and line.lstrip()[:1] == "-")
            ):
                yield line[:indent] + REDACTED if line.strip() else line
            elif (found := _SETTING.fullmatch(line)) and is_secret_name(found[2]):
                depth, value = indent, found[3].strip().rstrip(",").strip("\"'")
                self._learn_if_random(value)
                yield line if _PLACEHOLDER.fullmatch(value) else found[1] + REDACTED
            else:
                depth = None
                yield line


def redact_blocks(text: str) -> str:
    """First, since a key's first line may be a setting's value, and the rest has no shape without it."""
    return re.sub(r"(?s)-----BEGIN [A-Z ]{0,40}PRIVATE KEY.*?(?:-----END [A-Z ]{0,60}-----|\Z)", REDACTED, text)
