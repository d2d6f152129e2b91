import shlex

import pytest
from ansible_collections.lifeboat.recovery.plugins.filter.lifeboat_summary import lifeboat_summary as summary
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.core.errors import Code
from support.documents.reports import HALTED, OFFLINE, at, error, fleet, host, hostile_report, report, sandbox, steps

RECOVER = "ansible-playbook lifeboat.recovery.recover"


def below_the_row(found, **run):
    return [line.strip() for line in summary(report(host("ws1", found), **run))[3 + bool(run.get("check_mode")) :]]


def test_problems_come_first_and_each_row_says_what_happened():
    busy = sandbox("deferred", error=error("sandbox-busy", "busy"), notes=["odd [unregistered]"])
    busy["progress"] = {"step": "save", "since": at(0), "bytes": 3 << 29}
    hosts = [
        host("ws10", sandbox()),
        host("ws9", sandbox(), sandbox("stopped", user="bo")),
        host("ws3", sandbox("repaired", actions=steps("stop", "save"), seconds=12.34)),
        host("ws4", busy),
        host("ws5", sandbox("planned", error=error("container-not-running", "it exited"), plan=["start", "restart"])),
        host("ws6", problems=[error("engine-unreachable", "no engine")]),
        host("ws7", notes=["half onboarded"]),
    ]
    assert summary(report(*hosts, halted="the canary ws6 failed")) == [
        "1 of 7 hosts needs an operator. Hosts: 1 needs_operator, 1 deferred, 1 planned, 1 repaired, 1 stopped, "
        "1 healthy, 1 with nothing to check.",
        "The rollout halted: the canary ws6 failed",
        "HOST  SANDBOX          OUTCOME",
        "ws6   -                needs_operator: no engine [engine-unreachable]",
        "    next, on ws6: Start Docker (`systemctl start docker`), or set `docker_host`.",
        "ws4   helpdesk         deferred: busy [sandbox-busy]",
        "    under way: save since 2026-03-02 09:00:00 UTC, 1.5 GiB moved",
        "    note: odd [unregistered]",
        "    next: Wait for the other run. Run the status playbook to see it.",
        "    run: ansible-playbook lifeboat.recovery.status --limit ws4 -e lifeboat_names=helpdesk",
        "ws5   helpdesk         planned: it exited [container-not-running]",
        "    Recover would try: start, restart.",
        f"    next: {RECOVER} --limit ws5 -e lifeboat_names=helpdesk",
        "ws3   helpdesk         repaired (stop, save) in 12.3 s",
        "ws9   helpdesk of bo   stopped on purpose",
        "ws9   helpdesk of ann  healthy",
        "ws10  helpdesk         healthy",
        "ws7   -                Nothing to check.",
        "    note: half onboarded",
    ]


def test_routine_rows_are_folded_into_counts_but_a_note_still_shows():
    hosts = [host(f"ok{number}", sandbox()) for number in range(50)]
    hosts += [host(f"off{number}", problems=[OFFLINE]) for number in range(4)]
    hosts += [host(f"late{number}", sandbox("deferred", error=HALTED)) for number in range(4)]
    assert summary(report(*hosts, host("odd", sandbox(notes=["look"]))))[2:] == [
        "4 sandboxes on 4 hosts: deferred by the halt (late0, late1, late2, late3)",
        f"    next: {RECOVER} --limit late0,late1,late2,late3",
        "4 hosts: offline (off0, off1, off2, off3)",
        f"    next: {RECOVER} --limit off0,off1,off2,off3",
        "odd   helpdesk  healthy",
        "    note: look",
        "50 sandboxes on 50 hosts: healthy too",
    ]


def test_a_host_that_needs_an_operator_is_never_folded():
    large = fleet(1000)
    needing = {each["name"] for each in large["hosts"] if each["outcome"] in ("needs_operator", "rolled_back")}
    lines = summary(large)
    assert len(needing) == 21
    assert needing <= {line.split()[0] for line in lines}
    assert len(lines) < 120


def test_an_unreachable_fleet_is_not_reported_as_healthy():
    dozed = host("ws2", sandbox("offline", error=error("agent-unhealthy")), sandbox(name="b"), problems=[OFFLINE])
    assert summary(report(host("ws1", problems=[OFFLINE]), dozed)) == [
        "No host was reached. Hosts: 2 offline.",
        "HOST  SANDBOX  OUTCOME",
        "ws1   -        offline: Connection timed out [host-offline]",
        "ws2   -        offline: Connection timed out [host-offline]",
        f"    next: {RECOVER} --limit ws1,ws2",
    ]


@pytest.mark.parametrize("code", Code, ids=lambda code: code.public_name)
def test_every_error_has_a_command_and_a_playbook_is_limited_to_its_host(code):
    lines = below_the_row(sandbox("needs_operator", error=error(code.public_name)))
    playbooks = [line for line in lines if "ansible-playbook" in line]
    assert playbooks or lines[0].startswith("next, on ws1 as ann: ")
    for line in playbooks:
        words = shlex.split(line.partition(": ")[2])
        assert [words[0], *words[2:4]] == ["ansible-playbook", "--limit", "ws1"]


def test_a_fault_that_the_host_and_its_sandbox_share_is_shown_once():
    fault = error("engine-unreachable")
    assert len(summary(report(host("ws1", sandbox("needs_operator", error=fault), problems=[fault])))) == 4


def test_a_rebuild_is_allowed_for_one_sandbox_of_one_owner_only():
    lines = summary(report(host("ws1", sandbox("needs_operator", error=error("rebuild-required")), sandbox(user="bo"))))
    chosen = "-e lifeboat_names=helpdesk -e lifeboat_users=ann -e lifeboat_allow_rebuild=true"
    assert f"    next: {RECOVER} --limit ws1 {chosen}" in lines


def test_commands_for_the_host_say_where_and_as_whom():
    stuck = sandbox("needs_operator", error=error("rollback-failed", commands=["docker start 'a  b'"]))
    assert below_the_row(stuck) == [
        "next, on ws1 as ann: Fix the cause and run the recover playbook, or run the commands below by hand.",
        "docker start 'a  b'",
        f"from here: {RECOVER} --limit ws1 -e lifeboat_names=helpdesk",
    ]
    sick = sandbox("rolled_back", error=error("agent-unhealthy"), container_id="ab" * 32)
    assert "Read `docker logs abababababab`." in below_the_row(sick)[0]


def test_a_plan_leads_to_the_playbook_that_made_it_unless_it_only_saves():
    assert below_the_row(sandbox("planned", plan=["stop"]), playbook="stop", check_mode=True) == [
        "Stop would try: stop.",
        "next: ansible-playbook lifeboat.recovery.stop --limit ws1 -e lifeboat_names=helpdesk",
    ]
    (line,) = below_the_row(sandbox("planned", plan=["save"], error=error("rebuild-required")), playbook="status")
    assert line.endswith("lifeboat_allow_rebuild=true")


def test_module_results_give_the_same_table_as_a_report():
    found = {"name": "a", "healthy": False, "stopped": False, "plan": ["start"], "error": error("agent-unhealthy")}
    info = {
        "sandboxes": [found, {"name": "b", "healthy": True, "findings": [{"code": "unregistered", "msg": "odd"}]}],
        "host": {"problems": [error("gateway-unreachable", "down")], "findings": []},
    }
    lines = summary({"results": [info, {"skipped": True}, {"failed": True, "msg": "no sudo"}]}, "ws1")
    assert [line for line in lines if not line.startswith(" ")] == [
        "SANDBOX  OUTCOME",
        "-        needs_operator: down [gateway-unreachable]",
        "-        needs_operator: no sudo [task-failed]",
        "a        planned: it is broken [agent-unhealthy]",
        "b        healthy",
    ]
    assert {"    note: odd [unregistered]", f"    next: {RECOVER} --limit ws1 -e lifeboat_names=a"} < set(lines)
    repaired = [{"name": "a", "outcome": "repaired", "actions": steps("start"), "seconds": 1, "error": None}]
    assert summary(repaired)[1:] == ["a        repaired (start) in 1.0 s"]
    assert summary([]) == summary({"sandboxes": []}) == ["No sandboxes."]


def test_hostile_text_stays_on_its_line_and_out_of_commands():
    lines = summary(hostile_report("ws1; reboot"))
    assert all(line.isprintable() for line in lines)
    assert any("{{ 7*7 }} {% if %} <script>" in line and "red =cmd()" in line for line in lines)
    broken = sandbox("planned", "{{ 7*7 }}", plan=["start"])
    assert summary(report(host("ws1; reboot", broken)))[-1] == f"    next: {RECOVER} --limit 'ws1; reboot'"
