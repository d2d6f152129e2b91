"""What broke and what was done, afterwards; and the log of a crash."""

import json
import time

import jsonschema
from support.containers.plain import docker
from support.documents.reports import SCHEMA
from support.scenes import AT_ONCE, only, succeeded

CRASHES = 'echo "starting with $DB_PASS"; if test -e /crash; then echo "fatal: no schema" >&2; exit 3; fi'
IDLES = "trap 'exit 0' TERM; sleep 3600 & wait"


def incidents(lifeboat, since="1h"):
    found = only(lifeboat.ok("sandbox_info", since=since))["incidents"]
    return [(each["code"], each["actions"], bool(each["ended"]), each["down_bound"]) for each in found]


def test_each_fault_is_listed_once_with_what_was_done_and_how_long_it_lasted(lifeboat, box):
    box.run()
    lifeboat.options["health"] = {"command": ["test", "!", "-e", "/sick"], **AT_ONCE}
    lifeboat.ok("sandbox_backup")
    assert incidents(lifeboat) == []
    # Records have whole seconds, so work in the second of a crash counts as part of it.
    time.sleep(1)
    docker("kill", box.name)
    assert incidents(lifeboat) == [("container-not-running", [], False, None)]
    time.sleep(2)
    lifeboat.ok("sandbox_recover")
    crash = ("container-not-running", ["start"], True, None)
    assert incidents(lifeboat) == [crash]
    assert only(lifeboat.ok("sandbox_info", since="1h"))["incidents"][0]["down_seconds"] >= 2

    time.sleep(1)
    box.sh("touch /sick")
    for _attempt in range(2):
        lifeboat.fails("agent-unhealthy", "sandbox_recover", allow_recreate=False, timeout=1)
    assert incidents(lifeboat) == [crash, ("agent-unhealthy", ["restart"], False, "at least")]
    box.sh("rm /sick")
    lifeboat.ok("sandbox_recover")

    time.sleep(1)
    old = box.id
    for state in ("prepared", "staged", "committed"):
        lifeboat.ok("sandbox_recreate", container_id=old, state=state)
    planned = (None, ["stop", "save", "stage", "restore", "prove", "commit"], True, "at most")
    assert incidents(lifeboat) == [crash, ("agent-unhealthy", ["restart"], True, "at least"), planned]
    assert incidents(lifeboat, "2999-01-01") == []
    lifeboat.fails("invalid-input", "sandbox_info", since="last night")


def test_a_report_shows_the_night_and_the_end_of_a_crashs_log_without_its_secrets(lifeboat, box, tmp_path):
    box.run("--env=DB_PASS=correct-horse-battery", command=("sh", "-c", f"{CRASHES}; {IDLES}"))
    box.sh("touch /crash")
    docker("restart", box.name)
    docker("wait", box.name)
    name = lifeboat.options.pop("name")
    run = lifeboat.playbook("status", lifeboat_names=name, lifeboat_since="24h", lifeboat_report_dir=tmp_path)
    succeeded(run)
    assert "log: fatal: no schema" in run.stdout
    assert "so far  the container exited with status 3 [container-not-running]" in run.stdout
    report, page = ((tmp_path / f"report.{kind}").read_text() for kind in ("json", "html"))
    jsonschema.validate(json.loads(report), SCHEMA)
    assert "starting with &lt;redacted&gt;" in page
    assert "What happened since" in page
    assert "correct-horse" not in run.stdout + report + page
