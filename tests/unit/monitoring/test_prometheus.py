"""The shipped rules, judged by the real promtool on the metrics that the collection writes."""

import json
import re
import subprocess

import pytest
import yaml
from ansible_collections.lifeboat.recovery.plugins.filter.lifeboat_metrics import lifeboat_metrics
from support.collection import CHECKOUT
from support.documents.reports import error, host, sandbox

RULES = CHECKOUT / "docs/prometheus-rules.yml"
NAMES = [rule["alert"] for rule in yaml.safe_load(RULES.read_text())["groups"][0]["rules"]]
# Prometheus's tests begin in 1970. They are judged at noon on the third day.
NOW, LONG_AGO, HOURS = "1970-01-03T12:00:00Z", "1970-01-01T00:00:01Z", 60
GOOD = {"checked": NOW, "saved": LONG_AGO, "sent": NOW}
NOT_SENT = {"code": "upload-failing", "msg": "restic is down"}


def well(**fields):
    return sandbox(**{"backups": GOOD, "repairs": {"succeeded": 0, "failed": 0}, **fields})


CASES = {
    "": (host("a", well(), well(name="paused", outcome="stopped")), NOW),
    "LifeboatSilent": (host("a", well()), LONG_AGO),
    "LifeboatNeedsOperator": (host("a", well(), problems=[error("engine-unreachable")]), NOW),
    "LifeboatSandboxDown": (host("a", well(outcome="deferred")), NOW),
    "LifeboatRepairedOften": (host("a", well(repairs={"succeeded": 1, "failed": 0})), NOW),
    "LifeboatBackupFailing": (host("a", well(backups={**GOOD, "faults": [NOT_SENT]})), NOW),
    "LifeboatBackupOld": (host("a", well(backups={})), NOW),
    "LifeboatUploadOld": (host("a", well(backups={**GOOD, "sent": LONG_AGO})), NOW),
    "LifeboatNothingWatched": (host("a"), NOW),
}


def promtool(*words, text=None):
    done = subprocess.run(["promtool", *words], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_rules_and_the_metrics_are_valid():
    promtool("check", "rules", RULES)
    promtool("check", "metrics", text=lifeboat_metrics(host("a", well())))


@pytest.mark.parametrize("firing", ["", *NAMES])
def test_each_rule_fires_for_its_own_fault_alone(tmp_path, firing):
    lines = [line.rsplit(" ", 1) for line in lifeboat_metrics(*CASES[firing]).splitlines() if line[0] != "#"]
    # A counter grows by its value at each step.
    series = [
        {
            "series": re.sub(r',gateway=""', "", name),
            "values": f"{value}+{value if '_total' in name else 0}x{HOURS * 12}",
        }
        for name, value in lines
    ]
    expected = [{"labels": f'{{alertname="{firing}"}}', "value": 1}] if firing else []
    asked = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": f"{HOURS}h"}
    test = {"interval": "5m", "input_series": series, "promql_expr_test": [{**asked, "exp_samples": expected}]}
    (file := tmp_path / "test.yml").write_text(
        json.dumps({"rule_files": [str(RULES)], "evaluation_interval": "30m", "tests": [test]})
    )
    promtool("test", "rules", file)
