"""Keep Ansible from evaluating text that came from a host or a file."""

from __future__ import annotations

import json
from typing import Any

from ansible.release import __version__

_TRUSTS_UNMARKED_TEXT = tuple(map(int, __version__.split(".")[:2])) < (2, 19)


def mark_unsafe(value: Any) -> Any:
    """Return a copy of JSON-like data that Ansible will not evaluate as a template."""
    # From 2.19 on, only text that is marked as trusted is evaluated, and a copy has no marks.
    copy = json.loads(json.dumps(value, default=str))
    if not _TRUSTS_UNMARKED_TEXT:
        return copy
    from ansible.utils.unsafe_proxy import wrap_var

    return wrap_var(copy)


def mark_unsafe_before_2_19(value: Any) -> Any:
    """Protect a value that Ansible has evaluated once. Before 2.19 it would again, in a fact or `module_defaults`."""
    # There a list also passes through its repr, and stays text if it holds a date.
    return mark_unsafe(value) if _TRUSTS_UNMARKED_TEXT else value
