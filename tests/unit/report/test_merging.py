import itertools
import json
import socket

import jsonschema
import pytest
from ansible.errors import AnsibleFilterError
from ansible_collections.lifeboat.recovery.plugins.filter.lifeboat_merge import lifeboat_merge as merge
from ansible_collections.lifeboat.recovery.plugins.filter.lifeboat_summary import lifeboat_summary
from support.documents.reports import OFFLINE, SCHEMA, error, fleet, host, hostile_report, report, run, sandbox

BROKEN = sandbox("needs_operator", error=error("agent-refused"))


def outcomes(*reports):
    """Merge the reports, and assert that order, grouping and repetition make no difference."""
    merged = merge(list(reports))
    for first, *others in itertools.permutations(reports):
        assert merge(first, merge(others)) == merged
    assert merge(merged, merged, *reports) == merged
    jsonschema.validate(merged, SCHEMA)
    return {each["name"]: [each["outcome"], *(one["outcome"] for one in each["sandboxes"])] for each in merged["hosts"]}


def test_the_newest_entry_of_a_host_wins_and_a_superseded_halt_is_dropped():
    old = report(host("a", BROKEN), halted="the canary failed")
    east, west = report(host("a", sandbox("repaired")), minute=5), report(host("b"), minute=6)
    assert outcomes(old, east, west) == {"a": ["repaired", "repaired"], "b": ["healthy"]}
    assert not merge(old, east, west)["summary"]["halted"]


def test_times_are_compared_as_instants():
    earlier = report(host("a", BROKEN), finished="2026-03-02T12:00:00+05:00")
    assert outcomes(earlier, report(host("a"), minute=1, finished="2026-03-02T08:00:00Z")) == {"a": ["healthy"]}


def test_offline_hides_no_older_finding_and_is_never_healthy():
    old = report(host("a", BROKEN, platform="wsl"), host("b", sandbox()), host("c", problems=[error("no-space")]))
    asleep = report(*(host(name, problems=[OFFLINE]) for name in "abc"), minute=9)
    assert outcomes(old, asleep) == {
        "a": ["needs_operator", "needs_operator"],
        "b": ["offline", "healthy"],
        "c": ["needs_operator"],
    }
    assert merge(old, asleep)["hosts"][0]["platform"] == "wsl"
    assert "needs_operator, as of 2026-03-02 09:01 UTC" in lifeboat_summary(merge(old, asleep))[2]


def test_a_kept_finding_has_its_own_age():
    first, last = report(host("a", BROKEN)), report(host("a", problems=[OFFLINE]), minute=9)
    assert outcomes(first, report(host("a", sandbox("repaired")), minute=5), last) == {"a": ["offline", "repaired"]}


def test_one_owners_run_leaves_what_is_known_of_the_others():
    ann = report(host("a", BROKEN))
    bo = report(host("a", sandbox(user="bo")), minute=5)
    assert outcomes(ann, bo) == {"a": ["needs_operator", "needs_operator", "healthy"]}
    assert outcomes(ann, bo, report(host("a", users=["ann"]), minute=9)) == {"a": ["healthy", "healthy"]}


def test_hosts_that_heal_themselves_are_told_apart_and_matched_to_the_inventory():
    inventory = report(host("one.example", BROKEN, hostname="one"), host("two.example", BROKEN, hostname="two"))
    own = [
        report(host(name, sandbox(), hostname=hostname, self_named=True), minute=minute)
        for minute, (name, hostname) in enumerate([("localhost", "one"), ("two", "two"), ("localhost", "three")], 1)
    ]
    here = report(host("localhost", hostname=socket.gethostname()), minute=9)
    merged = merge(inventory, own, here)
    assert [each["name"] for each in merged["hosts"]] == ["localhost", "one.example", "three", "two.example"]
    assert merged["summary"]["outcome"] == "healthy"


def test_hosts_of_an_inventory_stay_apart_although_they_share_a_hostname():
    clones = report(host("ubuntu", BROKEN, hostname="ubuntu"), host("ws2", hostname="ubuntu"))
    assert outcomes(clones, report(host("c"), minute=1)).keys() == {"ubuntu", "ws2", "c"}


def test_a_host_alone_in_its_slice_is_not_taken_for_its_clone():
    slices = report(host("ws", BROKEN, hostname="ws")), report(host("ws2", hostname="ws"), minute=1)
    assert outcomes(*slices) == {"ws": ["needs_operator", "needs_operator"], "ws2": ["healthy"]}


def test_a_run_that_chose_by_name_leaves_what_is_known_of_the_other_sandboxes():
    both = report(host("a", BROKEN, {**BROKEN, "name": "y"}))
    one = report(host("a", sandbox("repaired"), partial=True), minute=5)
    assert outcomes(both, one) == {"a": ["needs_operator", "needs_operator", "repaired"]}
    assert merge(both, one, report(host("a", sandbox()), minute=9))["summary"]["outcome"] == "healthy"


def test_a_host_that_was_not_contacted_stays_as_it_was():
    old = report(host("a", BROKEN), host("b", problems=[OFFLINE]))
    skipped = report(host("a", partial=True), host("b", partial=True), minute=5)
    assert outcomes(old, skipped) == {"a": ["needs_operator", "needs_operator"], "b": ["offline"]}


def test_a_runs_final_report_replaces_its_preliminary_one():
    under_way = report(host("a", sandbox("planned")), finished=None)
    assert outcomes(under_way, report(host("a", sandbox("repaired")))) == {"a": ["repaired", "repaired"]}


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"format": 2}, "item 0 has format 2"),
        ({"hosts": {}}, "hosts must be a list"),
        ({"hosts": [{}]}, r"hosts\[0\].name must be text, and is missing"),
        ({"hosts": [host("a", sandbox("fine"))]}, r"sandboxes\[0\].outcome must be one of .*, and is 'fine'"),
        ({"hosts": [host("a", run="x")]}, "names the run 'x'"),
        ({"hosts": [host("a", batch=float("nan"))]}, "batch must be a number"),
        ({"runs": [run(started="noon")]}, "started must be a time"),
    ],
)
def test_an_invalid_report_fails_with_a_clear_message(change, complaint):
    with pytest.raises(AnsibleFilterError, match=complaint):
        merge({**report(), **change})


def test_the_schema_describes_every_key_and_refuses_a_wrong_report():
    jsonschema.Draft202012Validator.check_schema(SCHEMA)
    closed = json.loads(json.dumps(SCHEMA).replace('"properties":', '"additionalProperties": false, "properties":'))
    for each in (fleet(40), hostile_report(), report()):
        jsonschema.validate(merge(each), closed)
    wrong = fleet(2)
    wrong["hosts"][0]["sandboxes"][0]["outcome"] = "fine"
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(wrong, SCHEMA)
