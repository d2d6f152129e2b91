"""The modules work under Mitogen, which runs them in one long-lived interpreter and does not use Ansible's zip."""

import json
import os
from pathlib import Path

import ansible_mitogen
import pytest
from support.collection import PYTHON
from support.containers.plain import docker, inspect, shell
from support.scenes import AT_ONCE

STRATEGIES = Path(ansible_mitogen.__file__).parent / "plugins/strategy"


@pytest.mark.packed
def test_backup_recover_and_restore_work_under_mitogen(lifeboat, box, tmp_path):
    container = box.run()
    shell(container, "echo saved > /sandbox/note")
    docker_command = ["docker", "exec", container, "sh", "-c", "echo overwritten > /sandbox/note"]
    tasks = [
        {"lifeboat.recovery.sandbox_backup": {"label": "first"}},
        {"ansible.builtin.command": {"argv": docker_command}},
        {"ansible.builtin.command": {"argv": ["docker", "kill", container]}},
        {"lifeboat.recovery.sandbox_recover": {"health": AT_ONCE}, "register": "recovered"},
        {"lifeboat.recovery.sandbox_restore": {"container_id": container, "backup_id": "first", "health": AT_ONCE}},
        {"lifeboat.recovery.sandbox_info": {"health": AT_ONCE}, "register": "info"},
        {
            "ansible.builtin.assert": {
                "that": ["recovered.sandboxes[0].outcome == 'repaired'", "info.sandboxes[0].healthy"]
            }
        },
    ]
    play = {"hosts": "all", "gather_facts": False, "strategy": "mitogen_linear", "tasks": tasks}
    play["module_defaults"] = {"group/lifeboat.recovery.sandbox": "{{ lifeboat_options }}"}
    playbook = tmp_path / "play.yml"
    lifeboat.env["ANSIBLE_STRATEGY_PLUGINS"] = str(STRATEGIES)
    # From 2.19 on, Ansible deprecates every strategy that is not its own.
    lifeboat.env["ANSIBLE_DEPRECATION_WARNINGS"] = "0"

    # Root without SYS_ADMIN needs a helper container, whose program is the source of an imported module.
    (python := tmp_path / "python").write_text(f'#!/bin/sh\nexec setpriv --bounding-set=-sys_admin {PYTHON} "$@"\n')
    python.chmod(0o755)
    play["vars"] = {} if os.geteuid() else {"ansible_python_interpreter": str(python)}
    playbook.write_text(json.dumps([play]))

    done = lifeboat.playbook(playbook)

    assert done.returncode == 0, done.stdout
    assert "direct view" not in done.stdout
    assert inspect(container)["State"]["Running"]
    assert docker("exec", container, "cat", "/sandbox/note") == "saved"
