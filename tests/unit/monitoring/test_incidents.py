"""An incident that someone else has ended between two of our runs."""

import time

import pytest
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.core.errors import Code, Failure
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.engine.container import Container
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.sandbox import incidents
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.sandbox.audit import timestamp

NOW = time.time()


def hours_ago(hours):
    return timestamp(NOW - hours * 3600)


@pytest.mark.parametrize(
    ("started", "exited", "expected"),
    [(30, 20, [(20, None)]), (10, 9.99, [(20, None)]), (10, 1, [(1, None), (20, 10)])],
    ids=["still down", "crash loop", "worked for hours"],
)
def test_a_second_crash_is_a_new_incident_only_if_the_container_worked_in_between(tmp_path, started, exited, expected):
    for began, ended in ((30, 20), (started, exited)):
        container = Container(
            {"State": {"Status": "exited", "StartedAt": hours_ago(began), "FinishedAt": hours_ago(ended)}}
        )
        incidents.begin(tmp_path, Failure(Code.CONTAINER_NOT_RUNNING, "it exited"), container)
    assert [(each.began, each.ended) for each in incidents.newest_first(tmp_path)] == [
        (hours_ago(began), ended and hours_ago(ended)) for began, ended in expected
    ]
