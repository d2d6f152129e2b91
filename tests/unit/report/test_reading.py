"""How the results and reports of hosts become entries of a report."""

import base64
import json

import pytest
from ansible_collections.lifeboat.recovery.plugins.plugin_utils._fleet.entries import Run
from ansible_collections.lifeboat.recovery.plugins.plugin_utils._fleet.variables import read_host
from ansible_collections.lifeboat.recovery.plugins.plugin_utils._report.collecting import reports_of
from ansible_collections.lifeboat.recovery.plugins.plugin_utils._report.merging import merge
from support.documents.reports import host, report, run, sandbox

RUN = Run(run()["id"], "recover", check_mode=False)


def look(chosen=None, facts=(), **fields):
    found = {"name": "x", "user": "ann", "healthy": False, "due": ["start"], **fields}
    subject = {"position": 0, "name": chosen, "user": None}
    return {"__lifeboat_subject": subject, "host": {"user": "ann", "problems": [], **dict(facts)}, "sandboxes": [found]}


def entry(seen):
    return report(read_host(RUN, "ws", {"__lifeboat_seen": seen}).entry(RUN))["hosts"][0]


def collected(**reports):
    def fetched(content):
        return {"source": "report.json", "content": base64.b64encode(json.dumps(content).encode())}

    return merge(list(reports_of({name: fetched(content) for name, content in reports.items()})))


def test_an_entry_is_partial_unless_all_sandboxes_were_asked_about():
    assert [entry(seen)["partial"] for seen in (look(), look("x"), {"skipped": True})] == [False, True, True]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("last_backup", {"id": "b", "created": "2026-13-01T00:00:00Z"}),
        ("history", [{"time": "noon", "action": "start"}]),
        ("progress", {"bytes": -1}),
        ("repairs", "many"),
    ],
)
def test_a_damaged_record_is_a_note_and_the_repair_is_still_due(key, value):
    (found,) = entry(look(**{key: value}))["sandboxes"]
    assert found["outcome"] == "planned"
    assert not found[key]
    assert found["notes"][0].startswith(f"its {key} is left out: ")


def test_a_damaged_gpu_is_a_note():
    found = entry(look(facts={"gpu": {"devices": 2}}))
    assert found["gpu"] is None
    assert found["notes"] == ["its gpu is left out: gpu.devices must be a list, and is 2"]


@pytest.mark.parametrize(
    "seen", [{"ok": True}, {"results": 7}, look(name=None), look(layers=[{}]), look(facts={"hostname": []})]
)
def test_a_malformed_result_is_a_problem_of_its_host(seen):
    found = entry(seen)
    assert found["outcome"] == "needs_operator"
    assert found["problems"][0]["code"] == "result-unreadable"


def test_a_host_whose_timer_has_died_needs_an_operator():
    (found,) = collected(ws=report(host("localhost", sandbox())))["hosts"]
    assert found["outcome"] == "needs_operator"
    assert [(each["code"], each["msg"]) for each in found["problems"]] == [
        ("report-stale", "its last run was at 2026-03-02 09:01 UTC")
    ]


def test_collected_clones_keep_the_inventorys_names():
    own = host("ws", hostname="ws", self_named=True)
    assert [each["name"] for each in collected(ws=report(own), ws2=report(own, minute=1))["hosts"]] == ["ws", "ws2"]
