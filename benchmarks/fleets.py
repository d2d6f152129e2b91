"""Time the playbook `recover` where nothing is wrong: on SSH hosts, on very many hosts, and run by a host itself."""

import functools
import json
import os
import resource
import shlex
import sys

from support.hosts.fleet import open_fleet, outcomes

from benchmarks.figures import alone, compared, not_run
from benchmarks.workloads import Shape, workload

_FORKS = 16


def _play(bench, playbook, hosts, variables):
    """Run a playbook and return its figures. `used` is processor time, without that of the hosts' sshd."""
    (inventory := bench.directory / "inventory.json").write_text(
        json.dumps(
            {"all": {"hosts": hosts, "vars": {**variables, "lifeboat_report_dir": bench.directory}}}, default=str
        )
    )
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    figures = bench.run(["ansible-playbook", "-i", inventory, "--forks", _FORKS, playbook])
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return {**figures, "used": after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime}


def _recover(bench, hosts, variables):
    (report := bench.directory / "report.json").unlink(missing_ok=True)
    figures = _play(bench, "lifeboat.recovery.recover", hosts, variables)
    assert outcomes(json.loads(report.read_text())) == dict.fromkeys(hosts, "healthy")
    return figures


def _ping(bench, hosts, variables):
    play = {"hosts": "all", "gather_facts": False, "tasks": [{"ansible.builtin.ping": {}}]}
    (playbook := bench.directory / "ping.yml").write_text(json.dumps([play]))
    return _play(bench, playbook, hosts, variables)


def over_ssh(bench):
    work = "Healthy fleet of 50 SSH hosts"
    if os.geteuid() != 0:
        yield not_run(work, "its network namespaces need root")
        return
    with open_fleet(bench.image) as fleet:
        for number in range(50):
            fleet.add(f"host-{number}").container(f"bench-{os.urandom(4).hex()}")
        hosts, variables = (fleet.inventory()["all"][key] for key in ("hosts", "vars"))
        turns = (_recover, hosts), (_recover, dict(list(hosts.items())[:5])), (_ping, hosts)
        many, few, pings = bench.in_turns(3, *(functools.partial(play, bench, some, variables) for play, some in turns))
    yield compared(work, many["total"], pings["total"], 3)
    yield compared("50 hosts, beside 5", many["total"], few["total"], 11)
    yield compared("The controller's processor time for 50 hosts, beside 5", many["used"], few["used"])


def controller(bench):
    """Time the controller's work alone. Each host is a script that repeats one real diagnosis."""
    with workload(bench, Shape(0)) as box:
        diagnosis, _figures = bench.module("_triage", name=box.name, goal="recover")
    reply = json.dumps({key: diagnosis[key] for key in ("changed", "actions", "sandboxes", "host")})
    (python := bench.directory / "repeater").write_text(f"#!/bin/sh\ncat > /dev/null\nprintf %s {shlex.quote(reply)}\n")
    python.chmod(0o755)
    variables = {"ansible_connection": "local", "ansible_pipelining": True, "ansible_python_interpreter": python}
    variables["lifeboat_names"] = box.name

    def recover(count):
        return lambda: _recover(bench, {f"host-{number}": {} for number in range(count)}, variables)

    few, many = bench.in_turns(1, recover(50), recover(500), warm_up=False)
    yield compared("The controller alone: 500 hosts, beside 50", many["total"], few["total"], 11)
    yield compared("Its processor time", many["used"], few["used"])


def by_itself(bench):
    with workload(bench, Shape(200)) as box:
        variables = {"ansible_connection": "local", "ansible_python_interpreter": sys.executable}
        variables["lifeboat_sandboxes"] = [{"name": box.name, "health": box.health, "store": bench.store}]
        (run,) = bench.in_turns(5, lambda: _recover(bench, {"localhost": {}}, variables))
    yield alone("The playbook on a healthy host that runs it itself", run["total"])
    yield alone("Its processor time", run["used"])
