"""What the watch needs of a host, and what it tells a person who logs in there."""

import re

from support.machine.image import UID, USER
from support.machine.site import PATIENT_WATCH
from support.waiting import wait_until


def test_the_command_in_a_units_report_repairs_the_sandbox_on_that_host(site):
    site.play("watch", lifeboat_watch_backoff={"delay": 3600})
    notes = site.workloads[0]
    state = notes.state()
    for _ in ("repaired", "held back"):
        site.machine.sh("docker pause notes")
        site.user_systemctl("start lifeboat-heal")
    assert not site.machine.sh("docker ps --quiet --filter name=notes --filter status=running")

    page = site.machine.sh("cat .local/state/lifeboat/reports/report.html", USER)
    (command,) = set(re.findall(r"sh \S+/lifeboat-watch play [^<]*", page))
    site.machine.sh(command, USER)
    assert notes.answers()
    assert notes.state() == state


def test_the_watch_is_refused_while_its_units_would_lack_the_group_docker(site):
    machine = site.machine
    machine.sh(f"gpasswd --delete {USER} docker; systemctl restart user@{UID}; gpasswd --add {USER} docker")
    refused = site.attempt("watch", **PATIENT_WATCH)
    assert refused.returncode
    assert not machine.sh(f"find /etc/systemd /home/{USER}/.config/systemd -name 'lifeboat-*'")

    machine.sh(re.search(r"`(sudo systemctl restart [^`]*)`", refused.stdout)[1], USER)
    wait_until(site.workloads[1].phase, "the gateway")
    site.install_watch()
    site.await_recovery()


def test_a_docker_that_hangs_is_restarted_without_waiting_for_the_watch(watched):
    states = [workload.write() for workload in watched.workloads]
    watched.machine.sh("systemctl kill --signal=STOP --kill-whom=main docker; timeout 30 systemctl restart docker")
    watched.await_recovery()
    assert [workload.state() for workload in watched.workloads] == states
