"""The role, the playbook and the inventory plugin, through Ansible's own programs."""

import json
import shlex
import sys
from datetime import datetime, timezone

import jsonschema
import pytest
from support.controller import Controller, messages, stats
from support.documents.reports import HOSTILE, OFFLINE, SCHEMA, error, host, hostile_report, report, sandbox
from support.waiting import free_port

REPORT = ("ansible-playbook", "lifeboat.recovery.report")
# No file of variables can hold half a character.
TEXT = HOSTILE.removesuffix("\udc80")
BROKEN = sandbox("needs_operator", error=error("rebuild-required"), agent="hermes")


@pytest.fixture
def controller(tmp_path):
    return Controller(tmp_path)


def hostile():
    return json.loads(json.dumps(hostile_report()).replace("\\udc80", ""))


def asleep():
    return {"ansible_host": "127.0.0.1", "ansible_port": free_port()}


def outcomes(written):
    jsonschema.validate(written, SCHEMA)
    return {each["name"]: each["outcome"] for each in written["hosts"]}


def test_the_role_needs_no_host_and_writes_in_check_mode_without_a_change(controller):
    controller.file("hosts.yml", {"all": {"hosts": {"a": asleep(), "b": asleep()}}})
    controller.file("in/east/report.json", report(host("a", BROKEN)))
    controller.file("in/west.json", report(host("b", sandbox()), minute=1))
    sources = ["in/east", "in/*.json", "none/*.json", report(host("c"), minute=2)]
    play = {"hosts": "all", "gather_facts": False, "become": True, "roles": ["lifeboat.recovery.report"]}
    controller.file("play.yml", [{**play, "vars": {"lifeboat_reports": sources}}])
    given = ["-i", "hosts.yml", "-e", "lifeboat_allow_recreate=false ansible_password=hunter2 lifeboat_names=x,y"]
    done = controller.run(
        "ansible-playbook", "play.yml", "--check", "-v", *given, "-e", '{"lifeboat_options": {"a": 1}}'
    )

    assert outcomes(controller.written()) == {"a": "needs_operator", "b": "healthy", "c": "healthy"}
    (lines,) = messages(done)
    assert shlex.split(lines[3]) == [
        *("next:", "ansible-playbook", "lifeboat.recovery.recover", "--limit", "a"),
        *("-i", str(controller.folder / "hosts.yml"), "-e", "lifeboat_allow_recreate=false"),
        *("-e", "lifeboat_names=helpdesk", "-e", "lifeboat_allow_rebuild=true"),
    ]
    assert lines[-1] == f"Report: {controller.reports}/report.html and report.json"
    assert done.stdout.count("changed=0") == 2
    assert '"ansible_stats"' not in done.stdout
    assert "no report matches none/*.json" in done.stderr


def test_slices_merge_through_their_artifacts_and_a_bad_directory_loses_nothing(controller):
    controller.file("east.json", hostile())
    controller.file("west.json", report(host("ws3", sandbox()), minute=1))
    first = controller.run(*REPORT, "-e", "lifeboat_reports=east.json lifeboat_report_dir=east.json/folder")
    (lines,) = messages(first)
    assert "{{ 7*7 }} {% if %} <script>" in lines[1]
    assert lines[-1].startswith("The report was not written to east.json/folder: ")
    second = controller.run(*REPORT, "-e", "lifeboat_reports=west.json lifeboat_report_dir=")
    assert not controller.reports.exists()

    # Ansible trusts what it reads from a file of variables.
    controller.file("artifacts.json", {**stats(first), **stats(second)})
    merged = controller.run(*REPORT, "-e", "@artifacts.json")
    assert outcomes(controller.written()) == {"ws1": "needs_operator", "ws2": "healthy", "ws3": "healthy"}
    assert controller.written()["hosts"][0] == hostile()["hosts"][0]
    assert stats(merged)["lifeboat_report_summary"]["hosts"]["total"] == 3
    assert messages(merged)[0][2:8] == lines[2:8]


def test_the_playbook_collects_from_hosts_that_heal_themselves(controller):
    now = datetime.now(timezone.utc).isoformat()
    controller.file("sick/report.json", report(host("localhost", BROKEN, hostname="laptop"), finished=now))
    controller.file("well/report.json", report(host("localhost", sandbox(), hostname="laptop"), minute=1, finished=now))
    controller.file("garbled/report.json", "{{ 7*7 }}")
    local = {"ansible_connection": "local", "ansible_python_interpreter": sys.executable}
    hosts = {name: {**local, "lifeboat_collect_dir": f"~/{name}"} for name in ("sick", "well", "garbled", "new")}
    controller.file("hosts.yml", {"all": {"hosts": {"asleep": asleep(), **hosts}}})
    controller.run(*REPORT, "-i", "hosts.yml", "-e", "lifeboat_collect=true")

    written = controller.written()
    found = {each["name"]: [one["code"] for one in each["problems"]] for each in written["hosts"]}
    assert found == {
        "garbled": ["report-unreadable"],
        "new": ["report-missing"],
        "sick": [],
        "asleep": ["host-offline"],
        "well": [],
    }
    assert list(outcomes(written).values()) == [*["needs_operator"] * 3, "offline", "healthy"]


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("variables", "complaint"),
    [
        ({}, "there is no report"),
        ({"lifeboat_reports": "gone.json"}, "lifeboat_reports names gone.json"),
        ({"lifeboat_reports": "variables.json"}, "variables.json is not a report"),
        ({"lifeboat_reports": [7]}, "lifeboat_reports[0] must be a report, a path or a glob"),
    ],
)
def test_an_invalid_source_of_reports_fails_with_a_clear_message(controller, variables, complaint):
    controller.file("variables.json", variables)
    assert complaint in controller.run(*REPORT, "-e", "@variables.json", status=2).stdout


def groups(controller, *sources):
    done = controller.run("ansible-inventory", "--list", *(word for each in sources for word in ("-i", each)))
    listed = json.loads(done.stdout)
    return {name: listed.get(name, {}).get("hosts", []) for name in listed["all"]["children"]}, done.stderr


def test_the_inventory_plugin_groups_the_hosts_of_the_users_inventory(controller):
    hosts = [host("a", BROKEN, platform="station"), host("b", sandbox("rolled_back")), host("retired", BROKEN)]
    controller.file("one.json", report(*hosts, host("c", sandbox(agent="deep-agents"))))
    controller.file("two.json", report(host("a", problems=[OFFLINE]), minute=5))
    config = {
        "plugin": "lifeboat.recovery.report",
        "reports": ["../*.json"],
        "strict": True,
        "compose": {"worst": "lifeboat_last.sandboxes[0].outcome"},
        "groups": {"undone": "worst == 'rolled_back'", "nobody": "false"},
        "keyed_groups": [{"key": "lifeboat_last.codes", "prefix": "fault"}],
    }
    controller.file("inventory/lifeboat.yml", config)
    found, warnings = groups(controller, "a,b,c,d", "inventory")
    assert {name: hosts for name, hosts in found.items() if hosts} == {
        "ungrouped": ["d"],
        "lifeboat_needs_operator": ["a", "b"],
        "lifeboat_rolled_back": ["b"],
        "lifeboat_offline": ["a"],
        "lifeboat_healthy": ["c"],
        "lifeboat_platform_station": ["a"],
        "lifeboat_agent_hermes": ["a"],
        "lifeboat_agent_deep_agents": ["c"],
        "undone": ["b"],
        "fault_host_offline": ["a"],
        "fault_rebuild_required": ["a"],
    }
    assert found["nobody"] == []
    assert "left out of the inventory: retired" in warnings


def test_before_the_first_report_the_groups_are_there_and_empty(controller):
    controller.file("lifeboat.yml", {"plugin": "lifeboat.recovery.report"})
    found, warnings = groups(controller, "a,", "lifeboat.yml")
    assert found["lifeboat_needs_operator"] == []
    assert found["lifeboat_platform_station"] == []
    assert "[WARNING]" not in warnings


def test_hostile_text_stays_text_in_the_inventory_and_through_the_filters(controller):
    written = hostile()
    written["hosts"].append({**written["hosts"][0], "name": "{{ 7*7 }}"})
    controller.file(controller.reports / "report.json", written)
    config = {"plugin": "lifeboat.recovery.report", "compose": {"note": "lifeboat_last.notes[0]"}}
    controller.file("lifeboat.yml", config)
    shown = {
        "variable": "{{ lifeboat_last.notes[0] }}",
        "composed": "{{ note }}",
        "selected": "{{ (merged | lifeboat.recovery.lifeboat_select('[?!healthy].name'))[0] }}",
        "summary": "{{ (merged | lifeboat.recovery.lifeboat_summary)[1] }}",
        "metrics": "{{ merged.hosts[0] | lifeboat.recovery.lifeboat_metrics }}",
    }
    tasks = [
        {"set_fact": {"merged": "{{ lookup('file', path) | from_json | lifeboat.recovery.lifeboat_merge }}"}},
        {"set_fact": {"shown": shown}},
        {"debug": {"msg": "{{ shown }}"}},
    ]
    variables = {"path": str(controller.reports / "report.json")}
    controller.file("play.yml", [{"hosts": "all", "gather_facts": False, "vars": variables, "tasks": tasks}])
    done = controller.run("ansible-playbook", "play.yml", "-i", "lifeboat.yml", "--limit", "lifeboat_needs_operator")
    (seen,) = messages(done)
    assert seen["variable"] == seen["composed"] == seen["selected"] == TEXT
    assert "{{ 7*7 }} {% if %}" in seen["summary"]
    assert 'sandbox="{{ 7*7 }} {% if %}' in seen["metrics"]
    assert "left out of the inventory: {{ 7*7 }}" in done.stderr
