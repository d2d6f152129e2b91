"""Which upgrades a rollback of a fleet undoes."""

from datetime import datetime, timedelta, timezone

import pytest
from ansible_collections.lifeboat.recovery.plugins.plugin_utils._fleet.entries import Host
from ansible_collections.lifeboat.recovery.plugins.plugin_utils._fleet.exclusions import earlier_upgrades


def with_sandbox(host, name, upgrade):
    return Host(host, sandboxes={(0, None, None, None): {"name": name, "upgrade": upgrade, "image_id": "any"}})


def upgraded(host, name, image, hours_ago, image_id=None, *, is_undone=False):
    time = (datetime.now(timezone.utc) - timedelta(hours=hours_ago)).isoformat()
    images = {"old_image_id": "before", "new_image": image, "new_image_id": image_id or image}
    return with_sandbox(host, name, {"time": time, **images, "is_undone": is_undone})


@pytest.mark.parametrize(
    ("other", "is_left"),
    [
        pytest.param(("app", "app:2", 500), False, id="the canary of the same image"),
        pytest.param(("app", "app:2", 1, "for arm"), False, id="another architecture"),
        pytest.param(("db", "db:17", 1), False, id="another sandbox of the same day"),
        pytest.param(("app", "app:1", 1), True, id="a host that the rollout did not reach"),
        pytest.param(("app", "app:2", 1, "before"), True, id="the same, under a tag that moves"),
        pytest.param(("db", "db:17", 500), True, id="another sandbox, weeks ago"),
    ],
)
def test_only_the_newest_rollout_is_undone(other, is_left):
    left = earlier_upgrades([upgraded("a", "app", "app:2", 0), upgraded("b", *other)], is_forced=False)
    assert left == ({"b": [other[0]]} if is_left else {})


def test_an_upgrade_that_failed_on_its_canary_takes_no_other_host_back():
    hosts = [upgraded("a", "app", "app:2", 0, is_undone=True), upgraded("b", "app", "app:1", 5)]
    assert earlier_upgrades(hosts, is_forced=True) == {"b": ["app"]}


@pytest.mark.parametrize(("hours", "others"), [(100, []), (30, [Host("asleep", is_offline=True)])])
def test_an_old_upgrade_is_undone_only_by_force(hours, others):
    hosts = [upgraded("a", "app", "app:2", hours), *others]
    with pytest.raises(ValueError, match="lifeboat_force"):
        earlier_upgrades(hosts, is_forced=False)
    assert earlier_upgrades(hosts, is_forced=True) == {}


def test_a_rollback_with_nothing_to_undo_is_an_error():
    with pytest.raises(ValueError, match="no upgrade to undo"):
        earlier_upgrades([with_sandbox("a", "app", None)], is_forced=False)
