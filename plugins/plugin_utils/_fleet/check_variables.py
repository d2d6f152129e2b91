"""Refuse a misspelt variable. Ansible would ignore it, and a run would take every sandbox, or the latest backup."""

from __future__ import annotations

import re
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path

from ...module_utils._specs import BACKOFF, CONNECTION, HEALTH, SAVING, STATE
from . import schedule

_PREFIX = "lifeboat_"
_ROLES = Path(__file__).parents[3] / "roles"
# No role has a default for these. The last line's are what runs and the inventory plugin set.
_PLAYBOOK_VARIABLES = (
    *("hosts", "platform", "require_online", "notes", "metrics_dir", "metrics_file", "collect", "collect_dir"),
    *("backup_id", "before", "only", "restore_scope", "source_host", "source_name", "allow_other_identity", "create"),
    *("max_backup_age", "since", "ping_url", "action", "path", "fetch_dir", "target_host"),
    *("results", "backups", "last", "report_summary"),
)
_SCOPES = "`backup_scope`, `restore_scope` and `recreate_scope`"
_OPTIONS = {*CONNECTION, *STATE, *HEALTH, *BACKOFF, *SAVING}


def _known() -> set[str]:
    """Return the names of the collection's variables, without their prefix."""
    defaults = "".join(file.read_text() for file in _ROLES.glob("*/defaults/main.yml"))
    of_rollout = (name.removeprefix(_PREFIX) for name in schedule.VARIABLES)
    return {*re.findall(rf"(?m)^{_PREFIX}(\w+):", defaults), *of_rollout, *_PLAYBOOK_VARIABLES}


def check(variables: Iterable[str]) -> None:
    """Raise ValueError for a misspelt variable. A name that is like none of ours is taken for the user's own."""
    known = _known()
    for word in sorted({name.removeprefix(_PREFIX) for name in variables if name.startswith(_PREFIX)} - known):
        if word == "scope":
            raise ValueError(f"{_PREFIX}scope is not a variable: {_SCOPES} go in lifeboat_options")
        if word in _OPTIONS:
            raise ValueError(f"{_PREFIX}{word} is not a variable: `{word}` goes in lifeboat_options")
        if close := get_close_matches(word, known, n=1, cutoff=0.8):
            raise ValueError(f"{_PREFIX}{word} is not a variable; did you mean {_PREFIX}{close[0]}?")
