import sys
import time

import pytest
from ansible.errors import AnsibleFilterError
from ansible_collections.lifeboat.recovery.plugins.filter.lifeboat_metrics import lifeboat_metrics as metrics
from ansible_collections.lifeboat.recovery.plugins.filter.lifeboat_select import lifeboat_select as select
from support.documents.reports import at, host, hostile_report, report, sandbox

FLEET = report(
    host("a", sandbox("planned", "one", agent="hermes"), sandbox(name="two", seconds=9), platform="station"),
    host("b", sandbox(name="three", agent="hermes")),
)


def test_a_condition_selects_sandboxes_and_a_list_expression_picks_fields():
    assert [each["name"] for each in select(FLEET, "agent == 'hermes' && healthy")] == ["three"]
    assert select(FLEET, "[?platform == 'station' && seconds > `5`].[host, name]") == [["a", "two"]]
    assert select({"results": [{"sandboxes": FLEET["hosts"][0]["sandboxes"]}]}, "[?!healthy].name") == ["one"]
    assert select([], "healthy") == []


@pytest.mark.parametrize(
    ("value", "expression", "complaint"),
    [
        (FLEET, "healthy ==", "lifeboat_select: cannot evaluate 'healthy =='"),
        (FLEET, "nope(name)", "Unknown function: nope"),
        (FLEET, "healthy == false", "write `false`"),
        (FLEET, 'outcome == "planned"', "write 'planned'"),
        (FLEET, "", "must be text"),
        ("text", "healthy", "was given str"),
        ({"changed": True}, "healthy", "results of sandbox_info or sandbox_recover"),
    ],
)
def test_an_invalid_expression_fails_with_a_clear_message(value, expression, complaint):
    with pytest.raises(AnsibleFilterError, match=complaint):
        select(value, expression)


def test_a_missing_jmespath_fails_with_a_clear_message(monkeypatch):
    monkeypatch.setitem(sys.modules, "jmespath", None)
    with pytest.raises(AnsibleFilterError, match="needs jmespath on the controller"):
        select(FLEET, "healthy")


def samples(text):
    lines = [line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#")]
    assert len(dict(lines)) == len(lines)
    return {series: float(value) for series, value in lines}


def test_metrics_give_health_repairs_and_times():
    mended = sandbox("repaired", repairs={"succeeded": 3, "failed": 1}, last_backup={"id": "x", "created": at(-60)})
    found = samples(metrics(host("a", mended, sandbox("rolled_back", "new"), mended), at(0), source="s"))
    helpdesk, new = (f'source="s",sandbox="{name}",user="ann",gateway=""' for name in ("helpdesk", "new"))
    assert {series: value for series, value in found.items() if value or "outcome" not in series} == {
        'lifeboat_run_timestamp_seconds{source="s"}': 1772442000,
        'lifeboat_host_outcome{source="s",outcome="rolled_back"}': 1,
        'lifeboat_host_problems{source="s"}': 0,
        'lifeboat_host_sandboxes{source="s"}': 3,
        f"lifeboat_sandbox_healthy{{{helpdesk}}}": 1,
        f"lifeboat_sandbox_healthy{{{new}}}": 0,
        f'lifeboat_sandbox_outcome{{{helpdesk},outcome="repaired"}}': 1,
        f'lifeboat_sandbox_outcome{{{new},outcome="rolled_back"}}': 1,
        f'lifeboat_sandbox_repairs_total{{{helpdesk},result="succeeded"}}': 3,
        f'lifeboat_sandbox_repairs_total{{{helpdesk},result="failed"}}': 1,
        f"lifeboat_sandbox_last_backup_timestamp_seconds{{{helpdesk}}}": 1772438400,
        f"lifeboat_sandbox_last_backup_timestamp_seconds{{{new}}}": 0,
    }


def test_the_time_of_the_run_is_now_by_default():
    before = int(time.time())
    assert before <= samples(metrics(host("a")))['lifeboat_run_timestamp_seconds{source="lifeboat"}'] <= time.time()


def test_hostile_text_stays_inside_its_label():
    text = metrics(hostile_report()["hosts"][0])
    assert all(line.startswith(("# ", "lifeboat_")) and line.isprintable() for line in text.splitlines())
    assert r'sandbox="{{ 7*7 }} {% if %} <script>document.title=\"ran\"</script> red =cmd() \\  \\x80",' in text
