"""Rollouts over real SSH, to hosts that can fall asleep."""

import itertools

import pytest
from support.containers.plain import inspect
from support.hosts.accounts import temporary_user
from support.hosts.fleet import KEEPALIVE, STATION, by_name, codes, open_fleet, outcomes, remembers
from support.waiting import wait_until

pytestmark = pytest.mark.needs_root

START = r"POST /containers/\w+/start"


@pytest.fixture
def fleet(plain_image):
    with open_fleet(plain_image) as opened:
        yield opened


def is_running(box):
    return inspect(box.name)["State"]["Running"]


def then_relay(act):
    def fault(call):
        act()
        call.relay()

    return fault


def test_a_laptop_that_is_asleep_or_falls_asleep_before_its_turn_is_no_canary(fleet, name, proxy):
    asleep, drowsy = fleet.add("asleep"), fleet.add("drowsy")
    untouched = [host.container(f"{name}-{host.name}", "crashed") for host in (asleep, drowsy)]
    fleet.add("failing").container(f"{name}-failing", "hopeless", allow_recreate=False)
    waiting = fleet.add("waiting").container(f"{name}-waiting", "wedged", docker_host=proxy.url)
    started_at = inspect(waiting.name)["State"]["StartedAt"]
    asleep.sleep()
    # With one fork, the last host's diagnosis begins when the others' are over.
    proxy.on("GET", then_relay(drowsy.sleep))
    run, report = fleet.play("recover", "--forks=1", lifeboat_failure_budget=5)
    expected = {"asleep": "offline", "drowsy": "offline", "failing": "needs_operator", "waiting": "deferred"}
    assert run.returncode == 2, run.stdout
    assert outcomes(report) == expected, run.stdout
    hosts = by_name(report)
    assert [codes(hosts[host])[0] for host in ("asleep", "drowsy", "waiting")] == [
        "host-offline",
        "host-offline",
        "rollout-halted",
    ]
    assert "failing" in report["runs"][0]["halted"]
    assert not any(map(is_running, untouched))
    assert inspect(waiting.name)["State"]["StartedAt"] == started_at


def test_stations_go_last_and_one_at_a_time_and_a_sleeping_host_needs_nobody(fleet, name, proxy):
    fleet.add("asleep").sandboxes.append({"name": name})
    fleet.hosts["asleep"].sleep()
    models = {"station1": {"model": STATION}, "station2": {"model": STATION}, "desktop": {}}
    ids = {
        fleet.add(host, **model).container(f"{name}-{host}", "crashed", docker_host=proxy.url).id: host
        for host, model in models.items()
    }
    run, report = fleet.play("recover")
    assert run.returncode == 0
    assert outcomes(report) == {"asleep": "offline", **dict.fromkeys(models, "repaired")}
    first_change = next(index for index, line in enumerate(proxy.requests) if line.endswith("/start"))
    # All hosts share one engine, so each also inspects the others' containers in its search for dependents.
    acts = [line for line in proxy.requests[first_change:] if line.startswith("POST")]
    asked_about = [host for line in acts for key, host in ids.items() if key in line]
    assert [host for host, _requests in itertools.groupby(asked_about)] == ["desktop", "station1", "station2"]
    assert [by_name(report)[host]["platform"] for host in models] == ["station", "station", "linux"]


@pytest.mark.parametrize(
    ("playbook", "keepalive"),
    [("recover", KEEPALIVE), ("start", KEEPALIVE), ("recreate", KEEPALIVE), ("recover", "")],
    ids=["recover", "start", "recreate", "default-ssh-options"],
)
@pytest.mark.sweep
def test_the_only_host_is_lost_in_mid_repair_and_the_report_asks_for_an_operator(
    fleet, name, proxy, playbook, keepalive
):
    laptop = fleet.add("laptop")
    laptop.variables["ansible_ssh_args"] = laptop.variables["ansible_ssh_args"].replace(KEEPALIVE, keepalive)
    box = laptop.container(name, "healthy" if playbook == "recreate" else "crashed", docker_host=proxy.url)
    proxy.on(START, then_relay(laptop.sleep))
    run, report = fleet.play(playbook, lifeboat_force=True)
    assert run.returncode == 2, run.stdout
    assert outcomes(report) == {"laptop": "needs_operator"}, run.stdout
    assert "host-lost" in codes(report["hosts"][0])
    assert report["runs"][0]["finished"]
    wait_until(lambda: is_running(box), "the host to go on alone")
    assert remembers(box)


@pytest.mark.sweep
@pytest.mark.parametrize(("budget", "last"), [(0, "deferred"), (1, "repaired")])
def test_a_lost_host_counts_against_the_failure_budget(fleet, name, proxy, budget, last):
    fleet.add("canary").container(f"{name}-canary", "crashed")
    fleet.add("lost").container(f"{name}-lost", "crashed", docker_host=proxy.url)
    # A halt would not hold back a mere start.
    fleet.add("last").container(f"{name}-last", "wedged")
    proxy.on(START, then_relay(fleet.hosts["lost"].sleep))
    run, report = fleet.play("recover", lifeboat_batches=[1], lifeboat_failure_budget=budget)
    assert run.returncode == 2
    assert outcomes(report) == {"canary": "repaired", "lost": "needs_operator", "last": last}


@pytest.mark.packed
def test_two_owners_on_one_host_are_each_served_as_themselves(fleet, name):
    host = fleet.add("shared")
    with temporary_user() as one, temporary_user() as other:
        owners = {f"{name}-one": one, f"{name}-other": other}
        # Each socket admits its owner alone.
        boxes = [
            host.container(sandbox, state, user=owner.name, docker_host=owner.docker_host)
            for (sandbox, owner), state in zip(owners.items(), ["crashed", "wedged"])
        ]
        how = {key: one.variables[key] for key in ("ansible_become_method", "ansible_remote_tmp")}
        run, report = fleet.play("recover", ansible_python_interpreter=one.python, **how)
        served = {found["name"]: (found["user"], found["outcome"]) for found in report["hosts"][0]["sandboxes"]}
        assert served == {sandbox: (owner.name, "repaired") for sandbox, owner in owners.items()}, run.stdout
        assert run.returncode == 0
        assert all(map(remembers, boxes))
        for sandbox, owner in owners.items():
            (journal,) = (owner.home / ".local/state/lifeboat/sandboxes").iterdir()
            assert journal.name.startswith(sandbox)
            assert {path.lstat().st_uid for path in owner.home.rglob("*")} == {owner.uid}
    assert not list((host.directory / "state").iterdir())
