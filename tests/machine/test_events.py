"""What happens to a host that nobody watches. After each event, both workloads answer again with the same state."""

import time

import pytest
from support.machine.workloads import as_owner
from support.waiting import wait_until


def cut_power(machine):
    machine.cut_power()
    machine.boot()


def restart_docker(machine):
    # Docker's unit refuses a fourth start within a minute.
    machine.sh("systemctl reset-failed docker; systemctl restart docker")


def kill_docker(machine):
    began = time.monotonic()
    machine.sh("""
        systemctl reset-failed docker; pid=$(systemctl show --value -p MainPID docker); kill -KILL $pid
        while [ -e /proc/$pid ]; do sleep 0.1; done; docker version
    """)
    # Its own restart takes 2 s, and 10 s more for each container that it has to kill.
    assert time.monotonic() - began < 30, "something has held up Docker's restart"


def kill_gateway(machine):
    machine.sh(as_owner("systemctl --user kill --signal=KILL --kill-whom=main openshell-gateway"))
    time.sleep(1)


EVENTS = {
    "reboot": lambda machine: machine.reboot(),
    "power-cut": cut_power,
    "docker-restarted": restart_docker,
    "docker-killed": kill_docker,
    "gateway-killed": kill_gateway,
}


@pytest.mark.parametrize("event", EVENTS)
def test_the_watch_brings_everything_back(watched, event, times):
    containers = [workload.container_id for workload in watched.workloads]
    for _ in range(times):
        states = [workload.write() for workload in watched.workloads]
        wait_until(lambda: not watched.is_owner_logged_in(), "the owner to be logged out")
        began = time.monotonic()
        EVENTS[event](watched.machine)
        lasted = time.monotonic() - began
        print(f"{event}: {lasted:.1f} s, and everything answered {watched.await_recovery():.1f} s later")
        assert [workload.state() for workload in watched.workloads] == states
        assert [workload.container_id for workload in watched.workloads] == containers
        assert not watched.is_owner_logged_in()


def test_without_the_watch_one_recover_brings_everything_back_after_a_reboot(site, times):
    for _ in range(times):
        states = [workload.write() for workload in site.workloads]
        site.machine.reboot()
        print("the sandbox was", wait_until(site.workloads[1].phase, "the gateway"))
        site.play("recover")
        wait_until(lambda: not site.is_owner_logged_in(), "the owner to be logged out")
        assert all(workload.answers() for workload in site.workloads)
        assert [workload.state() for workload in site.workloads] == states
