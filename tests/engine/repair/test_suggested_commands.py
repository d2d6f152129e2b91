"""Each kind of command that a report suggests is run as it is printed, and does what its hint says."""

import re
import subprocess
import sys

import jsonschema
import pytest
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.core.errors import Code
from support.containers.plain import docker, inspect, shell
from support.controller import Controller, suggested_playbook, table
from support.documents.reports import SCHEMA
from support.hosts.watched import workstation
from support.openshell import steps
from support.scenes import AT_ONCE, MEMORY, MEMORY_FILE, remember
from support.storage.quick_restic import quick_repository

NEEDS_SOUND_FILE = (
    "sh",
    "-c",
    "trap 'exit 0' TERM; grep -q sound /sandbox/db || { echo bad db; exit 3; }; sleep 999 & wait",
)


class Operator:
    """Runs playbooks from a directory with an inventory, and reads their reports."""

    def __init__(self, directory, lifeboat, **options):
        self.controller = Controller(directory)
        self.controller.env.update({name: value for name, value in lifeboat.env.items() if name.startswith("XDG_")})
        local = {"ansible_connection": "local", "ansible_python_interpreter": sys.executable}
        shared = {name: value if name == "timeout" else str(value) for name, value in lifeboat.options.items()}
        self.name = shared.pop("name")
        variables = {"lifeboat_options": {**shared, "health": AT_ONCE, **options}}
        self.controller.file("hosts.yml", {"all": {"hosts": {"ws1": {**local, **variables}}}})

    def play(self, playbook, status=0):
        command = f"ansible-playbook lifeboat.recovery.{playbook} -i hosts.yml -e lifeboat_names={self.name}"
        return self._run(command.split(), status)

    def follow(self, status=0):
        """Run the playbook that the last report suggests, and return the sandbox's outcome."""
        return self._run(suggested_playbook(self.table), status)

    def _run(self, command, status):
        self.table = table(self.controller.run(*command, status=status))
        jsonschema.validate(report := self.controller.written(), SCHEMA)
        return report["hosts"][0]["sandboxes"][0]["outcome"]


def test_the_suggested_repair_after_status_works(lifeboat, box, tmp_path):
    docker("kill", box.run())
    operator = Operator(tmp_path, lifeboat)
    assert operator.play("status") == "planned"
    assert operator.follow() == "repaired"
    assert inspect(box.name)["State"]["Running"]


def test_the_suggested_log_and_restore_commands_work_after_a_failed_repair(lifeboat, box, tmp_path):
    old = docker("create", "--name", box.name, box.image, *NEEDS_SOUND_FILE)
    (file := tmp_path / "db").write_text("sound")
    docker("cp", file, f"{old}:/sandbox")
    docker("start", old)
    lifeboat.ok("sandbox_backup")
    box.sh("echo rotten > /sandbox/db")
    docker("kill", old)
    operator = Operator(tmp_path, lifeboat, health={"settle": 1})

    assert operator.play("recover", status=2) == "rolled_back"

    (pager,) = re.findall(r"`less ([^`]+)`", operator.table)
    assert subprocess.check_output(f"cat {pager}", shell=True, text=True) == "bad db\n"
    assert operator.follow() == "repaired"
    assert box.sh("cat /sandbox/db") == "sound"


def test_the_suggested_recreate_works_when_a_repair_will_not_repeat_it(lifeboat, box, tmp_path):
    old = box.run(f"--volume={box.name}:/outside")
    options = {"health": {"command": ["test", "-e", "/outside/mended"], "settle": 0}, "timeout": 1}
    lifeboat.fails("agent-unhealthy", "sandbox_recover", **options)
    operator = Operator(tmp_path, lifeboat, **options)
    assert operator.play("recover", status=2) == "needs_operator"
    box.sh("touch /outside/mended")
    assert operator.follow() == "repaired"
    assert box.id != old


def test_the_suggested_status_shows_the_other_run_that_has_the_sandbox(lifeboat, box, tmp_path):
    lifeboat.ok("sandbox_recreate", container_id=box.run(), state="prepared")
    operator = Operator(tmp_path, lifeboat)
    assert operator.play("recover") == "deferred"
    assert suggested_playbook(operator.table)[1] == "lifeboat.recovery.status"
    operator.follow()
    assert "under way: prepared" in operator.table


@pytest.mark.needs_root(or_a_login=True)
def test_the_suggested_watch_makes_a_host_without_a_report_give_one(lifeboat, box, tmp_path):
    box.run()
    with workstation(tmp_path, lifeboat) as station:
        controller = Controller(tmp_path)
        controller.env["XDG_RUNTIME_DIR"] = station.manager.env["XDG_RUNTIME_DIR"]
        variables = {
            **station.variables,
            "ansible_connection": "local",
            "ansible_python_interpreter": sys.executable,
            "lifeboat_options": {"store": str(lifeboat.options["store"]), "health": AT_ONCE},
            "lifeboat_collect_dir": str(station.reports),
        }
        controller.file("hosts.yml", {"all": {"hosts": {"ws1": variables}}})
        collect = ["ansible-playbook", "lifeboat.recovery.report", "-i", "hosts.yml", "-e", "lifeboat_collect=true"]
        first = table(controller.run(*collect))
        assert "[report-missing]" in first

        controller.run(*suggested_playbook(first))
        station.heal()

        controller.run(*collect)
        assert controller.written()["hosts"][0]["outcome"] == "healthy"


def test_the_suggested_restic_command_shows_why_restic_failed(lifeboat, tmp_path):
    repository = quick_repository(tmp_path)
    repository.option["repository"] = repository.env["RESTIC_REPOSITORY"] = "stfp:backups:/srv/restic"
    error = lifeboat.fails("restic-failed", "sandbox_backup_info", restic=repository.option)["error"]
    (command,) = re.findall(r"`(restic [^`]+)`", error["hint"])
    done = subprocess.run(command.split(), env=repository.env, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.splitlines()[0] in error["msg"]


@pytest.fixture
def aimed_at(final_gateway):
    return final_gateway


@pytest.mark.august
def test_the_suggested_rebuild_works_when_a_revive_is_forbidden(nemo, final_gateway, agent_image, name, tmp_path):
    sandbox = final_gateway.create_sandbox(name, agent_image, started=True)
    try:
        remember(*sandbox.containers())
        steps.break_into_error(sandbox)
        operator = Operator(tmp_path, nemo, allow_revive=False)
        assert operator.play("status") == "needs_operator"
        assert operator.follow() == "repaired"
        (new,) = final_gateway.containers(f"openshell.ai/sandbox-name={name}")
        assert shell(new, f"cat {MEMORY_FILE}") == MEMORY
    finally:
        final_gateway.delete_sandbox(name)


def test_the_docker_and_openshell_commands_in_hints_work(final_gateway, new_sandbox):
    sandbox = new_sandbox(final_gateway)
    (container,) = sandbox.containers()
    suggested = {command for code in Code for command in re.findall(r"`((?:docker|openshell) [^`]+)`", code.hint)}
    shows = {
        "docker inspect": sandbox.name,
        "docker logs": "Starting sandbox",
        "docker ps --all": container[:12],
        "docker ps --all --no-trunc": container,
        "openshell forward start --background PORT NAME": str(sandbox.port),
        "openshell forward list": str(sandbox.port),
        "openshell sandbox list": sandbox.name,
        "openshell status": final_gateway.name,
    }
    # No registry can be reached from the tests' engine.
    assert suggested - {"docker pull"} == shows.keys()
    for command, expected in shows.items():
        program, *words = command.replace("PORT", str(sandbox.port)).replace("NAME", sandbox.name).split()
        if program == "docker":
            target = [] if words[0] == "ps" else [container]
            done = subprocess.run([program, *words, *target], capture_output=True, text=True, check=True)
        else:
            # The stand-in prints these two only as JSON.
            as_json = ["-o", "json"] if words[0] != "forward" and not final_gateway.live else []
            done = final_gateway.run(*words, *as_json)
        assert expected in done.stdout + done.stderr, command
