"""The playbooks' rollout, on hosts that are all this machine, each with a container of its own."""

import json
import sys

import pytest
from support.collection import forget
from support.containers.plain import Box, docker, inspect
from support.scenes import AT_ONCE
from support.waiting import free_port


class Fleet:
    def __init__(self, lifeboat, name, image, directory):
        self._lifeboat, self._name, self._image, self.directory = lifeboat, name, image, directory
        self.hosts, self.boxes = {}, {}

    def add(self, host, condition, **variables):
        entry = {"name": f"{self._name}-{host}"}
        variables = {"ansible_connection": "local", "lifeboat_sandboxes": [entry], **variables}
        self.hosts[host] = variables
        if condition == "asleep":
            variables.update(ansible_connection="ssh", ansible_host="127.0.0.1", ansible_port=free_port())
        elif condition == "engine-down":
            entry["docker_host"] = f"unix://{self.directory}/no-engine"
        else:
            self.boxes[host] = box = Box(entry["name"], self._image)
            box.run()
            if "stopped" in condition:
                docker("kill", box.name)
            if condition == "sick":
                box.sh("touch /dev/shm/sick")
                entry.update(health={"command": ["test", "!", "-e", "/dev/shm/sick"], "settle": 0}, timeout=1)
            if "incurable" in condition:
                entry.update(health={"command": ["false"]}, timeout=1)

    def play(self, playbook, *arguments, **variables):
        (inventory := self.directory / "inventory.json").write_text(json.dumps({"all": {"hosts": self.hosts}}))
        (report := self.directory / "report.json").unlink(missing_ok=True)
        self.run = self._lifeboat.playbook(
            playbook, *arguments, inventory=str(inventory), lifeboat_report_dir=self.directory, **variables
        )
        self.report = json.loads(report.read_text()) if report.exists() else None
        return self.run.returncode

    def host(self, name):
        return next(host for host in self.report["hosts"] if host["name"] == name)

    def each(self, key):
        assert self.report, self.run.stdout
        return {host["name"]: host[key] for host in self.report["hosts"]}

    @property
    def running(self):
        return {host for host, box in self.boxes.items() if inspect(box.name)["State"]["Running"]}

    def write(self, name, content):
        (self.directory / name).write_text(json.dumps(content))
        return self.directory / name


@pytest.fixture
def fleet(lifeboat, name, plain_image, tmp_path):
    del lifeboat.options["name"]
    lifeboat.options["health"] = AT_ONCE
    yield Fleet(lifeboat, name, plain_image, tmp_path)
    Box(name, plain_image).remove()
    forget(name)


def test_a_rollout_changes_a_canary_then_growing_batches_then_stations_and_skips_healthy_hosts(fleet):
    fleet.add("big", "stopped", lifeboat_platform="station")
    fleet.add("lid", "asleep")
    fleet.add("dead", "engine-down")
    fleet.add("fine", "healthy", lifeboat_metrics_dir=str(fleet.directory))
    for host in "abcd":
        fleet.add(host, "stopped")
    assert fleet.play("recover", "-vvv", lifeboat_batches=[1, 2]) == 2
    assert fleet.each("batch") == {"a": 1, "b": 2, "c": 3, "d": 3, "big": 4, "lid": None, "dead": None, "fine": None}
    rest = {"lid": "offline", "dead": "needs_operator", "fine": "healthy"}
    assert fleet.each("outcome") == {**dict.fromkeys([*"abcd", "big"], "repaired"), **rest}
    assert fleet.running == {*"abcd", "big", "fine"}
    assert fleet.host("dead")["sandboxes"][0]["error"]["code"] == "engine-unreachable"
    assert [layer["status"] for layer in fleet.host("a")["sandboxes"][0]["layers"]] == ["ok"] * 3
    assert f'"{fleet.boxes["fine"].name}"' in (fleet.directory / "lifeboat.prom").read_text()
    on_fine = [
        line for line in fleet.run.stdout.splitlines() if line.startswith("<fine> EXEC") and sys.executable in line
    ]
    assert [line for line in on_fine if not any(f"AnsiballZ_{own}" in line for own in ("stat", "copy"))] == on_fine[:1]


def test_a_canary_that_rolls_back_inside_the_roles_rescue_halts_the_rollout(fleet):
    for host in "ab":
        fleet.add(host, "healthy")
    before = {host: box.outline() for host, box in fleet.boxes.items()}
    veto = fleet.write("veto.yml", [{"ansible.builtin.fail": {"msg": "not on a Friday"}}])
    variables = {"lifeboat_force": True, "lifeboat_before_commit": veto, "lifeboat_failure_budget": 5}
    assert fleet.play("recreate", **variables) == 2
    assert fleet.each("outcome") == {"a": "rolled_back", "b": "deferred"}
    assert fleet.report["runs"][0]["halted"] == "the canary a failed"
    assert "not on a Friday" in fleet.host("a")["sandboxes"][0]["error"]["msg"]
    assert {host: box.outline() for host, box in fleet.boxes.items()} == before


@pytest.mark.sweep
@pytest.mark.parametrize(("budget", "last"), [(0, "deferred"), ("34%", "repaired")])
def test_only_a_failed_attempt_counts_against_the_failure_budget(fleet, budget, last):
    fleet.add("dead", "engine-down")
    for host, condition in {"a": "stopped", "b": "incurable", "c": "sick"}.items():
        fleet.add(host, condition)
    assert fleet.play("recover", lifeboat_batches=1, lifeboat_failure_budget=budget) == 2
    assert fleet.each("outcome") == {"dead": "needs_operator", "a": "repaired", "b": "rolled_back", "c": last}
    assert fleet.boxes["c"].sh("ls /dev/shm") == ("" if last == "repaired" else "sick")


def test_a_halt_defers_restarts_and_recreates_but_not_starts(fleet):
    conditions = {"a": "sick", "b": "incurable", "c": "sick", "d": "stopped", "e": "stopped-and-incurable"}
    for host, condition in conditions.items():
        fleet.add(host, condition)
    assert fleet.play("recover", lifeboat_batches=[1, 3]) == 2
    outcomes = {"a": "repaired", "b": "rolled_back", "c": "deferred", "d": "repaired", "e": "needs_operator"}
    assert fleet.each("outcome") == outcomes
    assert [action["action"] for action in fleet.host("e")["sandboxes"][0]["actions"]] == ["start"]


def test_a_host_whose_last_repair_failed_is_not_the_next_canary(fleet):
    fleet.add("a", "incurable")
    fleet.add("b", "sick")
    assert fleet.play("recover") == 2
    assert fleet.each("outcome") == {"a": "rolled_back", "b": "deferred"}
    assert fleet.play("recover") == 2
    assert fleet.each("outcome") == {"a": "needs_operator", "b": "repaired"}


def test_a_refusal_is_neither_a_passed_canary_nor_a_failed_one(fleet, plain_image):
    fleet.add("a", "healthy", lifeboat_image="no-such-image")
    for host in "bc":
        fleet.add(host, "healthy")
    assert fleet.play("recreate", "--check", lifeboat_force=True) == 2
    assert fleet.each("outcome") == {"a": "needs_operator", "b": "planned", "c": "planned"}
    assert fleet.play("recreate", lifeboat_force=True) == 2
    assert fleet.each("outcome") == {"a": "needs_operator", "b": "repaired", "c": "repaired"}
    assert fleet.each("batch") == {"a": 1, "b": 2, "c": 3}
    assert fleet.host("a")["sandboxes"][0]["error"]["code"] == "image-missing"


@pytest.mark.sweep
@pytest.mark.parametrize("flags", [["--check"], ["--tags=lifeboat_diagnose"], ["--skip-tags=lifeboat_change"]], ids=str)
def test_the_plan_is_given_and_nothing_is_changed(fleet, flags):
    for host in "ab":
        fleet.add(host, "stopped")
    assert fleet.play("recover", *flags) == 0
    assert fleet.running == set()
    assert [host["sandboxes"][0]["plan"] for host in fleet.report["hosts"]] == [["start"]] * 2
    assert fleet.each("outcome") == {"a": "planned", "b": "planned"}


def test_a_limit_and_the_tag_of_the_change_still_reach_the_report(fleet):
    for host in "ab":
        fleet.add(host, "stopped")
    assert fleet.play("recover", "--limit=b", "--tags=lifeboat_change") == 0
    assert fleet.each("outcome") == {"b": "repaired"}
    assert fleet.running == {"b"}


def test_playbooks_follow_each_other_in_a_users_own_and_keep_to_its_tags(fleet):
    fleet.add("a", "healthy")
    fleet.add("b", "stopped")
    check = {"ansible.builtin.assert": {"that": "lifeboat_results | map(attribute='outcome') | list == ['stopped']"}}
    plays = [{"import_playbook": f"lifeboat.recovery.{name}", "tags": ["mine"]} for name in ("stop", "recover")]
    plays += [{"hosts": "all", "gather_facts": False, "tags": ["mine"], "tasks": [check]}]
    site = fleet.write("site.yml", plays)
    assert fleet.play(site, "--tags=other") == 0
    assert fleet.report is None
    assert fleet.running == {"a"}
    assert fleet.play(site, "--tags=mine") == 0, fleet.run.stdout
    assert fleet.running == set(), fleet.run.stdout
    assert fleet.each("outcome") == {"a": "stopped", "b": "stopped"}
    assert fleet.each("batch") == {"a": None, "b": None}


@pytest.mark.sweep
@pytest.mark.parametrize(("playbook", "is_required"), [("recover", False), ("stop", True)])
def test_an_offline_host_fails_only_a_stop_unless_told_otherwise(fleet, playbook, is_required):
    fleet.add("lid", "asleep")
    assert fleet.play(playbook) == 2 * is_required
    assert fleet.each("outcome") == {"lid": "offline"}
    assert fleet.play(playbook, lifeboat_require_online=not is_required) == 2 * (not is_required)


def test_a_host_without_python_is_told_to_run_the_host_playbook(fleet, lifeboat):
    fleet.add("bare", "healthy")
    assert fleet.play("status", ansible_python_interpreter="/no/python3") == 2
    fault = fleet.host("bare")["sandboxes"][0]["error"]
    assert fault["code"] == "host-unprepared"
    assert "lifeboat.recovery.host" in fault["hint"]


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("variables", "complaint"),
    [
        ({"lifeboat_hosts": "typo"}, "No host matched"),
        ({"lifeboat_batches": [2, 0]}, "lifeboat_batches takes a whole number of at least 1"),
        ({"lifeboat_failure_budget": "some"}, "lifeboat_failure_budget takes"),
    ],
    ids=["hosts", "batches", "budget"],
)
def test_a_mistake_in_the_rollouts_variables_changes_nothing(fleet, variables, complaint):
    fleet.add("a", "stopped")
    assert fleet.play("recover", **variables) == 2
    assert complaint in fleet.run.stdout
    assert fleet.running == set()


def test_a_veto_before_the_stop_halts_at_the_canary(fleet):
    for host in "ab":
        fleet.add(host, "healthy")
    veto = fleet.write("veto.yml", [{"ansible.builtin.fail": {"msg": "not on a Friday"}}])
    assert fleet.play("recreate", lifeboat_force=True, lifeboat_before_stop=veto) == 2
    assert fleet.each("outcome") == {"a": "needs_operator", "b": "deferred"}


def test_a_canary_that_passes_its_proof_and_is_unhealthy_right_afterwards_halts_the_rollout(fleet):
    fleet.add("a", "stopped")
    fleet.add("b", "sick")
    only_once = {"command": ["mkdir", "/asked"], "settle": 0}
    assert fleet.play("recover", lifeboat_options={"health": only_once}) == 2
    assert fleet.each("outcome") == {"a": "needs_operator", "b": "deferred"}
    assert fleet.host("a")["sandboxes"][0]["error"]["msg"].startswith("right after the change")


def test_a_users_playbook_keeps_its_condition_and_goes_on_without_the_host_that_failed(fleet):
    fleet.add("left-out", "stopped", wanted=False)
    fleet.add("bare", "healthy", wanted=True, lifeboat_sandboxes=[])
    fleet.add("dead", "engine-down", wanted=True)
    fleet.add("a", "stopped", wanted=True)
    note = {"ansible.builtin.debug": {"msg": "later on {{ inventory_hostname }}"}}
    plays = [{"import_playbook": "lifeboat.recovery.recover", "when": "wanted"}]
    assert fleet.play(fleet.write("site.yml", [*plays, {"hosts": "all", "gather_facts": False, "tasks": [note]}])) == 2
    assert fleet.each("outcome") == {"bare": "healthy", "dead": "needs_operator", "a": "repaired"}
    assert [host for host in fleet.hosts if f"later on {host}" in fleet.run.stdout] == ["left-out", "bare", "a"]
