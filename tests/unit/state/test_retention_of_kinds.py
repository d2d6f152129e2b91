"""Other kinds of backup never displace those that worked, and the number that is kept is bounded."""

from dataclasses import replace

from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.state.format.backup_summary import (
    BackupSummary,
)
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.state.format.manifest import Identity
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.state.store.retention import Rules, surplus
from hypothesis import given, settings
from hypothesis import strategies as st

WORKED = BackupSummary(
    "", None, "", Identity("a", "e"), "h", "c", "i", None, "d", 1, 1, "live", None, True, "s", "healthy"
)
KINDS = {
    "worked": {},
    "unhealthy": {"health": "unhealthy"},
    "repair": {"health": "unknown", "by_repair": True},
    "rejected": {"accepted": False},
}
runs = st.lists(st.tuples(st.sampled_from(list(KINDS)), st.integers(1, 12)), max_size=8)


def kept_by(backups, rules):
    return set(backups).difference(surplus(backups, rules))


@settings(derandomize=True, database=None, deadline=None)
@given(runs, st.builds(Rules, keep=st.integers(1, 10), keep_daily=st.integers(0, 4)))
def test_no_other_kind_displaces_a_backup_that_worked_or_grows_without_bound(runs, rules):
    kinds = [kind for kind, count in runs for _each in range(count)]
    made = {
        replace(WORKED, id=f"{n:03}-regular", created=f"2026-01-{1 + n // 4:02}T00:00:00Z", **KINDS[kind]): kind
        for n, kind in reversed(list(enumerate(kinds)))
    }
    worked = [backup for backup, kind in made.items() if kind == "worked"]
    kept = kept_by(list(made), rules)
    assert kept >= kept_by(worked, rules) >= set(worked[: rules.keep])
    left = [made[backup] for backup in kept]
    assert left.count("worked") + left.count("unhealthy") <= 2 * (rules.keep + rules.keep_daily)
    assert left.count("repair") <= 7
    assert left.count("rejected") <= 3
