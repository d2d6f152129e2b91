"""Alerts over sequences of runs, through the real Apprise to a receiver on loopback."""

import sys

import pytest
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.core.errors import Failure
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.monitoring import alerts
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.monitoring.report_alerts import (
    observations_of,
)
from support.documents.reports import HOSTILE, OFFLINE, error, host, report, sandbox, steps
from support.receiver import receiving

NOT_SENT = {"code": "upload-failing", "layer": "state", "msg": "restic is down", "hint": "Fix it."}
NOT_SAVED, TOO_OLD = ({**NOT_SENT, "code": code} for code in ("backup-failing", "backup-too-old"))
STATES = {
    "healthy": sandbox(backups={}),
    "planned": sandbox("planned", error=error("container-not-running"), backups={}),
    "repaired": sandbox("repaired", actions=steps("start"), backups={}),
    "failed": sandbox("needs_operator", error=error("agent-unhealthy"), backups={}),
    "backing-off": sandbox("deferred", error=error("backing-off"), backups={}),
    "unsent": sandbox("needs_operator", healthy=True, error=NOT_SENT, backups={"faults": [NOT_SENT]}),
    "unsent+unsaved": sandbox("needs_operator", error=NOT_SENT, backups={"faults": [NOT_SAVED, NOT_SENT]}),
    "old": sandbox("needs_operator", healthy=True, error=TOO_OLD, backups={"faults": [TOO_OLD]}),
    "lost": sandbox("needs_operator", error=error("sandbox-not-found"), user=None, gateway=None),
    "failed+unsent": sandbox("needs_operator", error=error("agent-unhealthy"), backups={"faults": [NOT_SENT]}),
}


@pytest.fixture(scope="module")
def any_receiver():
    with receiving() as receiver:
        yield receiver


@pytest.fixture
def receiver(any_receiver):
    any_receiver.take()
    any_receiver.status = 200
    return any_receiver


def run(directory, urls, *hosts, required=()):
    return alerts.send(directory, urls, observations_of(report(*hosts), required))


@pytest.mark.parametrize(
    ("runs", "told"),
    [
        ("healthy healthy", "- -"),
        ("repaired repaired healthy repaired", "repaired - - repaired"),
        ("failed backing-off failed planned healthy healthy", "operator - - - again -"),
        ("planned planned failed repaired healthy", "broken - operator repaired -"),
        ("unsent unsent failed+unsent unsent healthy", "working - operator again again"),
        ("unsent unsent+unsaved unsent unsent+unsaved healthy", "working working - working again"),
        ("lost lost healthy lost", "operator - again operator"),
    ],
)
def test_an_alert_is_sent_on_a_change_and_not_at_every_run(receiver, tmp_path, runs, told):
    last_words = []
    for state in runs.split():
        assert run(tmp_path, receiver.url, host("ws1", STATES[state])) == []
        last_words += [alert["title"].split()[-1] for alert in receiver.take()] or ["-"]
    assert last_words == told.split()


def test_a_run_without_a_limit_says_nothing_of_the_age_of_backups(receiver, tmp_path):
    for state, unlimited in (("old", []), ("healthy", ["ws1"]), ("old", []), ("healthy", [])):
        alerts.send(tmp_path, receiver.url, observations_of(report(host("ws1", STATES[state])), (), unlimited))
    assert [alert["type"] for alert in receiver.take()] == ["failure", "success"]


def test_one_run_sends_one_alert_with_the_worst_first(receiver, tmp_path):
    run(tmp_path, receiver.url, host("a", STATES["repaired"]), host("b", STATES["failed"]), host("c", sandbox()))
    (alert,) = receiver.take()
    assert (alert["title"], alert["type"]) == ("lifeboat: helpdesk on b needs an operator, and 1 more", "failure")
    assert alert["message"].splitlines() == [
        "helpdesk on b needs an operator: it is broken [agent-unhealthy]",
        "helpdesk on a was repaired: start",
    ]


def test_a_sleeping_host_is_news_only_if_it_is_required_and_clears_no_alert(receiver, tmp_path):
    run(tmp_path, receiver.url, host("a", STATES["failed"]))
    receiver.take()
    run(tmp_path, receiver.url, host("a", problems=[OFFLINE]))
    run(tmp_path, receiver.url, host("a", STATES["failed"]))
    assert receiver.take() == []
    run(tmp_path, receiver.url, host("a", problems=[OFFLINE]), required=["a"])
    assert "host-offline" in receiver.take()[0]["message"]


def test_a_url_that_was_down_is_told_later_and_the_others_only_once(receiver, tmp_path):
    with receiving() as down:
        down.status, urls = 500, [down.url, "nonsense://" + down.secret, receiver.url]
        faults = run(tmp_path, urls, host("a", STATES["failed"]))
        assert ["URL 1" in faults[0], "URL 2" in faults[1], len(receiver.take())] == [True, True, 1]
        down.status = 200
        run(tmp_path, urls, host("a", STATES["failed"]))
        assert (len(down.take()), receiver.take()) == (1, [])
    assert down.secret not in "".join([*faults, (tmp_path / "alerts.json").read_text()])


@pytest.mark.parametrize("harm", ["not a directory", "damaged"])
def test_an_alert_goes_out_although_its_memory_cannot_be_used(receiver, tmp_path, harm):
    (tmp_path / "alerts.json").write_text("{")
    run(tmp_path if harm == "damaged" else tmp_path / "alerts.json/below", receiver.url, host("a", STATES["failed"]))
    assert len(receiver.take()) == 1


def test_text_from_a_host_stays_one_line_of_text(receiver, tmp_path):
    run(tmp_path, receiver.url, host("a", sandbox("needs_operator", error={**NOT_SENT, "code": "x", "msg": HOSTILE})))
    (line,) = receiver.take()[0]["message"].splitlines()
    assert "{{ 7*7 }} {% if %} <script>" in line


@pytest.mark.parametrize(
    ("notify", "ping", "named"),
    [({"a": "b"}, "", "a URL or a list"), (["nonsense://hidden"], "", "URL 1"), ([], "file:///hidden", "http://")],
)
def test_a_url_that_cannot_work_is_refused_without_being_shown(notify, ping, named):
    with pytest.raises(Failure, match=named) as refusal:
        alerts.check(notify, ping, "lifeboat_ping_url")
    assert "hidden" not in refusal.value.message


def test_a_missing_apprise_is_named(receiver, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "apprise", None)
    assert "needs the Python package apprise" in run(tmp_path, receiver.url, host("a", STATES["failed"]))[0]


def test_a_ping_that_fails_is_only_told(receiver):
    receiver.status = 503
    assert alerts.ping(receiver.ping_url, "lifeboat_ping_url") == ["the ping to lifeboat_ping_url failed with 503"]
