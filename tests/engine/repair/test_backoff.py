"""No test waits: time passes, and the host reboots, by an edit of what the last repair recorded."""

import json
import math
import os
import signal

import pytest
from support.collection import journal_folders
from support.containers.plain import docker
from support.containers.proxy import kill_after, refuse
from support.openshell import steps
from support.scenes import AT_ONCE, only
from support.waiting import holder, is_listening, wait_until

POLICY = {"delay": 1000, "limit": 3, "reset_after": 10_000}


class Timer:
    def __init__(self, lifeboat, **policy):
        self.lifeboat, self._options = lifeboat, {"backoff": {**POLICY, **policy}, "health": AT_ONCE}

    def tick(self):
        found = only(self.lifeboat.attempt("sandbox_recover", **self._options))
        self.error = found["error"]
        return found["error"]["code"] if found["error"] else found["outcome"]

    def look(self):
        return only(self.lifeboat.ok("sandbox_info", **self._options))

    def _edit(self, change):
        file = journal_folders(self.lifeboat.options["name"])[0] / "repairs.json"
        file.write_text(json.dumps({**(tally := json.loads(file.read_text())), **change(tally)}))

    def pass_time(self, seconds):
        self._edit(lambda tally: {"time": tally["time"] - seconds})

    def reboot(self):
        self._edit(lambda _tally: {"boot_id": "an earlier one"})


def test_repairs_that_do_not_hold_come_further_apart_and_then_end(lifeboat, box):
    timer, container = Timer(lifeboat), box.run()
    docker("kill", container)
    for delay in (1000, 2000):
        assert timer.tick() == "repaired"
        docker("kill", container)
        timer.pass_time(delay - 300)
        waiting = lifeboat.ok("sandbox_recover", backoff=POLICY)
        assert only(waiting)["outcome"] == "deferred"
        assert only(waiting)["error"]["code"] == "backing-off"
        found = timer.look()
        assert waiting["changed"] is False
        assert found["error"] == only(waiting)["error"]
        assert found["plan"] == []
        timer.pass_time(300)
    assert timer.tick() == "repaired"
    docker("kill", container)
    timer.pass_time(1_000_000)

    result = lifeboat.fails("repair-limit-reached", "sandbox_recover", backoff=POLICY)

    assert only(result)["outcome"] == "needs_operator"
    assert result["changed"] is False
    assert timer.look()["error"] == result["error"]
    assert result["error"]["cause"] == "container-not-running"
    assert f"lifeboat.recovery.recover -e lifeboat_names={box.name}" in result["error"]["hint"]
    assert lifeboat.ok("sandbox_recover", health=AT_ONCE).verbs == ["start"]
    docker("kill", container)
    assert timer.tick() == "repaired"
    assert timer.look()["repairs"] == {"succeeded": 5, "failed": 0}


def test_repairs_that_fail_or_are_killed_count_and_refusals_do_not(lifeboat, box, proxy, tmp_path):
    (source := tmp_path / "source").mkdir()
    timer = Timer(lifeboat, delay=0, limit=2)
    docker("kill", box.run(f"--volume={source}:/data"))
    source.rmdir()
    assert [timer.tick() for _ in range(3)] == ["bind-source-invalid"] * 3
    source.mkdir()
    proxy.on("/start", lambda call: call.kill_caller())
    lifeboat.fails("transaction-abandoned", "sandbox_recover", backoff=POLICY)
    proxy.on("/start", refuse(), times=math.inf)
    assert [timer.tick(), timer.tick()] == ["engine-refused", "repair-limit-reached"]
    assert "the last failed with engine-refused" in timer.error["msg"]
    assert timer.look()["repairs"] == {"succeeded": 0, "failed": 2}


def test_a_long_healthy_period_resets_the_count_and_a_short_one_does_not(lifeboat, box):
    timer, container = Timer(lifeboat, limit=1), box.run()
    docker("kill", container)
    assert [timer.tick(), timer.tick()] == ["repaired", "healthy"]
    docker("kill", container)
    assert timer.tick() == "repair-limit-reached"
    docker("start", container)
    timer.pass_time(10_000)
    assert timer.tick() == "healthy"
    docker("kill", container)
    assert timer.tick() == "repaired"


def test_a_count_lapses_while_nobody_looks_and_a_clock_set_back_lengthens_no_wait(lifeboat, box):
    timer, container = Timer(lifeboat, limit=2), box.run()
    for seconds in (11_000, -1_000_000):
        docker("kill", container)
        assert timer.tick() == "repaired"
        timer.pass_time(seconds)
    docker("kill", container)
    assert timer.tick() == "repaired"


def test_reboots_never_reach_the_limit_and_each_gives_one_more_try(lifeboat, box):
    timer, container = Timer(lifeboat, limit=2), box.run()
    docker("kill", container)
    assert timer.tick() == "repaired"
    for _ in range(2):
        docker("kill", container)
        timer.reboot()
        assert timer.tick() == "repaired"
    docker("kill", container)
    assert timer.tick() == "backing-off"


def test_what_the_shutdown_unit_stopped_is_started_past_the_limit(lifeboat, box):
    timer = Timer(lifeboat, limit=1)
    docker("kill", box.run())
    assert timer.tick() == "repaired"
    lifeboat.ok("sandbox", state="stopped")
    assert timer.tick() == "stopped"
    file = journal_folders(box.name)[0] / "journal.json"
    file.write_text(file.read_text().replace('"resume": false', '"resume": true'))
    assert timer.tick() == "repaired"


def test_an_open_journal_is_resolved_past_the_limit(lifeboat, box, proxy):
    timer, container = Timer(lifeboat, limit=1), box.run()
    docker("kill", container)
    assert timer.tick() == "repaired"
    proxy.on("/stop", kill_after)
    lifeboat.fails("transaction-abandoned", "sandbox", state="restarted")
    assert timer.look()["plan"] == ["settle"]
    assert timer.tick() == "repaired"
    assert timer.look()["healthy"] is True


def test_a_forward_that_is_lost_at_each_suspend_is_always_brought_back(nemo, running):
    timer = Timer(nemo, limit=1)
    for _ in range(2):
        assert timer.tick() == "repaired"
        assert steps.fetch(running.port, "/health")[0] == 200
        os.kill(holder(running.port), signal.SIGKILL)
        wait_until(lambda: not is_listening(running.port), "the forward to die")
    assert json.loads((journal_folders(running.name)[0] / "repairs.json").read_text())["in_a_row"] == 0


@pytest.mark.parametrize("wrong", [{"delay": -1}, {"limit": 0}, {"reset_after": 10**400}])
def test_an_invalid_backoff_is_refused_by_name(lifeboat, wrong):
    assert f"backoff.{next(iter(wrong))}" in lifeboat.fails("invalid-input", "sandbox_recover", backoff=wrong)["msg"]
