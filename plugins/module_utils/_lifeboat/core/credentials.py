"""Remove credentials from a file's text, by the names of their settings and by their patterns. No I/O."""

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
# Anywhere in a line of code, markup or prose. Group `name` decides, and group `value` is redacted.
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
# Passwords by their position in a command.
_ARGUMENTS = re.compile(
    r"""(\bcurl\b[^\n]{0,300}? (?:-u ?|--user[ =])|\b(?:mysql\w*|mariadb|sshpass)\b[^\n]{0,300}? -p ?"""
    r"""|\bmachine \S{1,200}\s{1,20}login \S{1,200}\s{1,20}password )(?:"[^"\n]*"|'[^'\n]*'|\S+)"""
)
_URL = re.compile(r"""(\bhttps?://[^\s/"'<>]{1,300}/)[^\s"'<>]+""")
_MIN_KNOWN_LENGTH = 8


def is_secret_name(name: str) -> bool:
    """Tell whether a setting's name suggests a secret, as `apiKey` or `DB_PASSWORD` do."""
    words = [word.lower() for word in _NAME_WORDS.findall(name)]
    return "public" not in words and any(map(_SECRET_WORD.fullmatch, words))


class Cleaner:
    """A redactor with a memory: a value that it has seen as a credential, or is given, is removed everywhere."""

    def __init__(self) -> None:
        self._known: set[str] = set()
        # Their lengths by prefix, so that the time that a text takes does not grow with their number.
        self._lengths: dict[str, set[int]] = {}

    def learn(self, values: Iterable[str]) -> None:
        """Remember values as credentials, unless they are short or placeholders."""
        for value in values:
            if len(value) >= _MIN_KNOWN_LENGTH and not _PLACEHOLDER.fullmatch(value):
                self._known.add(value)
                self._lengths.setdefault(value[:_MIN_KNOWN_LENGTH], set()).add(len(value))

    def _without_known(self, text: str) -> str:
        """Redact the remembered values. Those that overlap are redacted as one."""
        if not self._known:
            return text
        kept = []
        done = 0
        for start in range(len(text) - _MIN_KNOWN_LENGTH + 1):
            for length in self._lengths.get(text[start : start + _MIN_KNOWN_LENGTH], ()):
                if start + length > done and text[start : start + length] in self._known:
                    if start >= done:
                        kept += [text[done:start], REDACTED]
                    done = min(start + length, len(text))
        return "".join([*kept, text[done:]])

    def text(self, text: str) -> str:
        """Redact free text."""
        text = self._without_known(text)
        text = _QUOTED_SETTING.sub(lambda found: found[1] + REDACTED if is_secret_name(found[2]) else found[0], text)
        text = _ARGUMENTS.sub(rf"\1{REDACTED}", redact(self._inline(text)))
        return _URL.sub(lambda found: found[1] + REDACTED if may_hold_credential(found[0]) else found[0], text)

    def _inline(self, text: str) -> str:
        def cleaned(found: re.Match[str]) -> str:
            if not is_secret_name(found["name"]) or _PLACEHOLDER.fullmatch(found["value"]):
                return found[0]
            self._learn_if_random(found["value"])
            start, end = (position - found.start() for position in found.span("value"))
            return found[0][:start] + REDACTED + found[0][end:]

        for setting in _INLINE_SETTINGS:
            text = setting.sub(cleaned, text)
        return text

    def variables(self, text: str) -> str:
        """Redact an environment file, so that only the names stay."""
        return self.text("\n".join(map(_without_value, text.split("\n"))))

    def file(self, text: str) -> str:
        """Redact a file, as JSON if it parses and else line by line. JSON with no credential keeps its formatting."""
        try:
            data = json.loads(text)
            clean = self.data(data)
            if clean == data and self.text(text) == text:
                return text
            return json.dumps(clean, indent=2) + "\n"
        except (ValueError, RecursionError):
            return self.text("\n".join(self._lines(self._inline(_redact_private_keys(text)).split("\n"))))

    def data(self, value: Any, *, is_secret: bool = False) -> Any:
        """Redact parsed JSON. With `is_secret`, every value in it is a credential."""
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
        """Remember a value, unless it is a plain word.

        Under `auth`, such a word is more likely a mode than a password, and would be removed from all prose.
        """
        is_plain_word = value.isalpha() and value.islower() and len(value) < 16
        if not is_plain_word:
            self.learn([value])

    def _lines(self, lines: list[str]) -> Iterable[str]:
        # What is indented under a secret's name is part of it.
        depth = None
        for line in lines:
            indent = len(line) - len(line.lstrip())
            if depth is not None and _is_nested(line, indent, depth):
                yield line[:indent] + REDACTED if line.strip() else line
            elif (found := _SETTING.fullmatch(line)) and is_secret_name(found[2]):
                depth = indent
                value = found[3].strip().rstrip(",").strip("\"'")
                self._learn_if_random(value)
                yield line if _PLACEHOLDER.fullmatch(value) else found[1] + REDACTED
            else:
                depth = None
                yield line


def _without_value(line: str) -> str:
    """Return a line of an environment file with all but the variable's name redacted."""
    if not line.strip():
        return line
    found = _SETTING.fullmatch(line)
    return found[1] + REDACTED if found else REDACTED


def _is_nested(line: str, indent: int, depth: int) -> bool:
    """Tell whether a line continues the value of a setting that is indented by `depth`."""
    is_list_item = indent == depth and line.lstrip().startswith("-")
    return indent > depth or is_list_item or not line.strip()


def _redact_private_keys(text: str) -> str:
    """Redact PEM private keys.

    This comes first, since a key's first line may be a setting's value, and the rest matches no pattern without it.
    """
    return re.sub(r"(?s)-----BEGIN [A-Z ]{0,40}PRIVATE KEY.*?(?:-----END [A-Z ]{0,60}-----|\Z)", REDACTED, text)
