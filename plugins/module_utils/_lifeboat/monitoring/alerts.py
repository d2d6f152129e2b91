"""Send alerts through Apprise when an outcome changes, and ping a dead man's switch.

The URLs are secrets, so no message names one. Nothing here raises once the URLs have been checked.
"""

from __future__ import annotations

import fcntl
import hashlib
import json
import re
import sys
import urllib.request
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core.errors import Code, Failure
from ..core.io.durable import make_private_directory, private_opener, replace_file
from ..core.text import one_line

# By key, the state and then the causes that a URL was last told.
Told = dict[str, list[str]]

FORMAT = 1
FILE = "alerts.json"
FINE, REPAIRED, BROKEN, NEEDS_OPERATOR, BACKUPS_FAIL = "fine", "repaired", "broken", "needs_operator", "backups_fail"
_BAD = (BROKEN, NEEDS_OPERATOR, BACKUPS_FAIL)
_PING_SECONDS = 10
_MAX_LINES = 30
_LABELS = {
    NEEDS_OPERATOR: "needs an operator",
    BACKUPS_FAIL: "backups are not working",
    BROKEN: "is broken",
    REPAIRED: "was repaired",
    FINE: "is fine again",
}


@dataclass(frozen=True)
class Observation:
    """The state in which a run has found something. `key` is the same in every run, and `subject` is for people."""

    key: str
    subject: str
    state: str
    detail: str = ""
    # A further cause is news, although the state is the same.
    causes: tuple[str, ...] = ()
    # The keys that it has had in a run that could not tell all about it.
    vaguer_keys: tuple[str, ...] = ()

    def is_news(self, told: Sequence[str]) -> bool:
        """Return whether to alert, given the state and the causes that were last told."""
        before, *causes = told or [FINE]
        if self.state == FINE:
            return before in _BAD
        if self.state == before:
            return not set(self.causes) <= set(causes)
        # A run that only looks calls `broken` what a repair has already given up on.
        return (self.state, before) != (BROKEN, NEEDS_OPERATOR)

    @property
    def line(self) -> str:
        return one_line(f"{self.subject} {_LABELS[self.state]}{f': {self.detail}' if self.detail else ''}")


def urls_of(value: Any) -> list[str]:
    """Return the URLs of `lifeboat_notify`, which is one or a list. Raise if it is anything else."""
    given = [value] if isinstance(value, str) or value is None else value
    if not isinstance(given, Sequence) or not all(url is None or isinstance(url, str) for url in given):
        raise Failure(Code.INVALID_INPUT, "lifeboat_notify must be a URL or a list of URLs")
    return [str(url).strip() for url in given if url and url.strip()]


def check(notify: Any, ping_url: Any, ping_variable: str) -> None:
    """Raise unless alerts and the ping can be sent from this Python."""
    for position, url in enumerate(urls_of(notify), 1):
        _service(position, url)
    _check_ping_url(ping_url, ping_variable)


def _check_ping_url(url: Any, variable: str) -> None:
    if url and not re.fullmatch(r"https?://\S+", str(url).strip()):
        raise Failure(Code.INVALID_INPUT, f"{variable} must be one URL that begins with http:// or https://")


def _service(position: int, url: str) -> Any:
    try:
        import apprise  # pylint: disable=import-outside-toplevel
    except ImportError:
        message = f"lifeboat_notify needs the Python package apprise, which {sys.executable} lacks"
        hint = "Install it with pip or, on a target, run the playbook `host` with `lifeboat_host_apprise=true`."
        raise Failure(Code.INVALID_INPUT, message, hint=hint) from None
    service = apprise.Apprise()
    if not service.add(url):
        raise Failure(Code.INVALID_INPUT, f"URL {position} of lifeboat_notify is not one that Apprise knows")
    return service


def send(directory: Path, notify: Any, observations: Sequence[Observation]) -> list[str]:
    """Tell each URL what has changed since it was last told, and return a line for each that could not be told.

    Each URL has its own memory in `directory`, so one that is down gets the news at a later run, and the others once.
    """
    try:
        urls = urls_of(notify)
        if not urls:
            return []
        make_private_directory(directory)
        with open(directory / ".alerts.lock", "ab", opener=private_opener) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            return _send_and_remember(directory / FILE, urls, observations)
    except Failure as failure:
        return [f"no alert was sent: {failure.message}"]
    except OSError as error:
        # A full disk is when an alert is needed most.
        faults = (_tell(position, url, observations, {}) for position, url in enumerate(urls, 1))
        return [*filter(None, faults), f"what was alerted cannot be remembered in {directory}: {error.strerror}"]


def _send_and_remember(file: Path, urls: list[str], observations: Sequence[Observation]) -> list[str]:
    told = _read(file)
    before = json.dumps(told)
    faults = []
    for position, url in enumerate(urls, 1):
        if fault := _tell(position, url, observations, told.setdefault(hashlib.sha256(url.encode()).hexdigest(), {})):
            faults.append(fault)
    if json.dumps(told) != before:
        try:
            replace_file(file, json.dumps({"format": FORMAT, "told": told}, indent=1).encode())
        except OSError as error:
            faults.append(f"what was alerted cannot be remembered in {file}: {error.strerror}")
    return faults


def _read(file: Path) -> dict[str, Told]:
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        return {
            digest: {key: list(map(str, told)) for key, told in by_key.items()}
            for digest, by_key in json.loads(file.read_bytes())["told"].items()
        }
    return {}


def _tell(position: int, url: str, observations: Sequence[Observation], told: Told) -> str | None:
    """Send the news to one URL, and update what it was `told`. Return what went wrong, if anything."""
    unobserved = set(told) - {each.key for each in observations}
    for each in observations:
        for key in unobserved.intersection(each.vaguer_keys, told):
            told[each.key] = told.pop(key)
    news = [each for each in observations if each.is_news(told.get(each.key, ()))]
    try:
        if news and not _service(position, url).notify(**_message(news)):
            return f"the alert did not reach URL {position} of lifeboat_notify, and is tried again at the next run"
    except Failure as failure:
        return f"no alert was sent: {failure.message}. {failure.hint}"
    except Exception as error:
        return f"the alert to URL {position} of lifeboat_notify failed with {type(error).__name__}"
    for each in observations:
        if each.state == FINE:
            told.pop(each.key, None)
        elif each in news or each.state in told.get(each.key, [])[:1]:
            told[each.key] = [each.state, *each.causes]
    return None


def _message(news: list[Observation]) -> Mapping[str, str]:
    """Return the arguments of one notification, with the worst news first."""
    worst, *others = news = sorted(news, key=lambda each: list(_LABELS).index(each.state))
    lines = [each.line for each in news[:_MAX_LINES]]
    if len(news) > _MAX_LINES:
        lines.append(f"and {len(news) - _MAX_LINES} more")
    title = f"lifeboat: {worst.subject} {_LABELS[worst.state]}{f', and {len(others)} more' if others else ''}"
    kind = {FINE: "success", REPAIRED: "warning"}.get(worst.state, "failure")
    return {"title": one_line(title), "body": "\n".join(lines), "notify_type": kind, "body_format": "text"}


def ping(url: Any, variable: str) -> list[str]:
    """Fetch the URL of a dead man's switch, if there is one. Return a line if that fails."""
    try:
        _check_ping_url(url, variable)
        if url:
            # Not Ansible's open_url, since the units run this without Ansible.
            urllib.request.build_opener().open(str(url).strip(), timeout=_PING_SECONDS).close()
    except Failure as failure:
        return [f"no ping was sent: {failure.message}"]
    except Exception as error:
        return [f"the ping to {variable} failed with {getattr(error, 'code', None) or type(error).__name__}"]
    return []
