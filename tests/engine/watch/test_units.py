"""The role `watch`, and its units for shutdown, boot and forwards, under a real systemd."""

import json
import os
import shlex
import signal
from pathlib import Path

import pytest
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.watch.install import unit_files
from support import collection
from support.containers.images import sandbox_image
from support.containers.private_engine import PrivateEngine
from support.hosts.watched import BOOT, HEAL, SHUTDOWN, verify, workstation
from support.openshell import steps
from support.openshell.gateways import FINAL, open_gateway
from support.scenes import MEMORY, recalled, remember, serve_too, succeeded
from support.waiting import free_port, holder, is_listening, wait_until

AT_ONCE = {"settle": 0}
FORWARDS = "lifeboat-forwards.service"


@pytest.fixture
def station(nemo, running, tmp_path):
    with workstation(tmp_path, nemo) as made:
        made.variables["lifeboat_options"] = {"health": AT_ONCE}
        yield made


@pytest.fixture
def own_engine(gateway, monkeypatch):
    if gateway.live:
        pytest.skip("a real gateway cannot reach into the network of a private engine")
    engine = PrivateEngine()
    monkeypatch.setenv("DOCKER_HOST", engine.url)
    yield engine
    engine.close()


@pytest.mark.needs_root
def test_after_a_reboot_the_boot_unit_starts_what_was_stopped_and_revives_what_is_in_error(
    own_engine, name, store, tmp_path
):
    image = sandbox_image(own_engine.client, "lifeboat-test-agent:own")
    with open_gateway(own_engine.client, tmp_path / "gateway", FINAL) as gateway:
        watched = gateway.create_sandbox(name, image, started=True)
        resting = gateway.create_sandbox(f"{name}-rests", image, agent=None)
        unwatched = gateway.create_sandbox(f"{name}-alone", image, agent=None)
        crashed = gateway.create_sandbox(f"{name}-fails", image)
        steps.break_into_error(crashed, "kill")
        remember(watched.containers()[0])
        steps.stop(resting)
        lifeboat = collection.for_gateway(gateway, store)
        lifeboat.ok("sandbox_forward", name=name, bind="0.0.0.0")
        with workstation(tmp_path, lifeboat) as station:
            manager, seen = station.manager, tmp_path / "seen-by-the-gateway"
            listing = shlex.join(["env", *map("=".join, gateway.env.items()), *gateway.command("sandbox", "list")])
            ending = f"ExecStart=sleep infinity\nExecStop={listing} -o json\nStandardOutput=file:{seen}"
            manager.install("openshell-gateway.service", f"[Service]\n{ending}\n")
            both = f"openshell-gateway.service {SHUTDOWN}"
            manager.install("down.target", f"[Unit]\nConflicts={both}\nAfter={both}\n")
            manager.systemctl("start", "openshell-gateway.service")
            station.install(
                lifeboat_names=[watched.name, resting.name, crashed.name], lifeboat_options={"health": AT_ONCE}
            )

            manager.systemctl("start", "down.target")
            phases = {row["name"]: row["phase"] for row in json.loads(seen.read_text())}
            in_turn = [phases[each.name] for each in (watched, resting, unwatched, crashed)]
            assert in_turn == ["Stopped", "Stopped", "Ready", "Error"], station.log
            own_engine.stop()
            own_engine.start()
            steps.reach(unwatched, "Error")
            manager.systemctl("restart", "default.target")

            wait_until(lambda: station.shown(SHUTDOWN, "ActiveState") == "active", "the boot")
            assert station.finish(BOOT) == 0, station.log
            assert [steps.phase(each) for each in (watched, resting, crashed)] == ["Ready", "Stopped", "Ready"]
            assert recalled(watched.port) == MEMORY
            assert f"start-forward (0.0.0.0:{watched.port})" in station.log
            outcomes = {found["name"]: found["outcome"] for found in station.reported()["sandboxes"]}
            assert outcomes == {watched.name: "healthy", resting.name: "stopped", crashed.name: "repaired"}
            assert manager.systemctl("is-active", "lifeboat-heal.timer", FORWARDS).split() == ["active"] * 2
            assert steps.phase(unwatched) == "Error"


@pytest.mark.needs_root(or_a_login=True)
def test_the_timer_starts_what_the_boot_unit_could_not(station, running):
    station.manager.install(f"{BOOT}.d/fail.conf", "[Service]\nExecStart=\nExecStart=false\n")
    station.install()
    station.manager.systemctl("stop", SHUTDOWN)
    assert steps.phase(running) == "Stopped"
    station.manager.install("lifeboat-heal.timer.d/soon.conf", "[Timer]\nOnActiveSec=1\nRandomizedDelaySec=0\n")

    station.manager.systemctl("start", SHUTDOWN)

    wait_until((station.reports / "report.json").exists, "the timer's run", seconds=300)
    assert station.finish(BOOT) == 1
    assert station.finish(HEAL) == 0
    assert station.reported()["outcome"] == "repaired"
    assert steps.fetch(running.port, "/health")[0] == 200


@pytest.mark.needs_root(or_a_login=True)
@pytest.mark.sweep
@pytest.mark.parametrize("by", ["the module", "openshell"])
def test_a_deliberate_stop_after_the_shutdown_units_stop_is_respected(station, running, by):
    station.install()
    station.manager.systemctl("stop", SHUTDOWN)
    if by == "the module":
        assert station.lifeboat.ok("sandbox", name=running.name, state="stopped")["changed"]
    else:
        steps.start(running)
        steps.stop(running)

    station.manager.systemctl("start", SHUTDOWN)

    assert station.finish(BOOT) == 0
    assert station.reported()["outcome"] == "stopped"
    assert steps.phase(running) == "Stopped"


@pytest.mark.needs_root(or_a_login=True)
def test_a_sandbox_whose_journal_is_unreadable_is_stopped_all_the_same(station, running):
    station.lifeboat.ok("sandbox_forward", name=running.name)
    station.install()
    (collection.journal_folders(running.name)[0] / "journal.json").write_text("{")

    station.manager.systemctl("stop", SHUTDOWN)

    assert steps.phase(running) == "Stopped"
    assert "until you run the playbook `start`" in station.log


@pytest.mark.needs_root(or_a_login=True)
def test_a_forward_that_dies_comes_back_in_a_unit_of_its_own_and_one_that_was_stopped_does_not(station, running):
    lifeboat, (by_hand, by_module, extra) = station.lifeboat, sorted(free_port() for _ in range(3))
    serve_too(running, by_hand, by_module, extra)
    steps.stop(running)
    steps.start(running)
    running.await_agent()
    lifeboat.ok("sandbox_forward", name=running.name, ports=[running.port, by_hand, by_module, extra])
    holders = {port: holder(port) for port in (running.port, extra)}
    running.gateway.run("forward", "stop", by_hand, running.name)
    lifeboat.ok("sandbox_forward", name=running.name, ports=[by_module], state="stopped")
    station.install()
    assert {port: holder(port) for port in holders} == holders

    for port in holders:
        os.kill(holders[port], signal.SIGKILL)
        wait_until(lambda port=port: f"start-forward (127.0.0.1:{port})" in station.log, "a forward", seconds=120)

    station.manager.systemctl("stop", FORWARDS)
    assert steps.fetch(running.port, "/health")[0] == 200
    assert f"/lifeboat-forward-{running.name}-{extra}-" in Path(f"/proc/{holder(extra)}/cgroup").read_text()
    assert not is_listening(by_hand)
    assert not is_listening(by_module)

    # Removal stops no sandbox and no forward, and keeps what is not the role's.
    backup = lifeboat.ok("sandbox_backup", name=running.name)["backup"]["path"]
    assert succeeded(station.play(lifeboat_watch_state="absent"))["changed"] == 1
    assert station.units == []
    assert not station.directory.exists()
    assert list(station.manager.units.glob("*.wants/*")) == []
    assert station.manager.systemctl("list-units", "--all", "--plain", "--no-legend", "lifeboat-*.[st][ei]*") == ""
    assert steps.fetch(running.port, "/health")[0] == 200
    assert Path(backup).is_dir()
    assert (collection.journal_folders(running.name)[0] / "journal.json").exists()


@pytest.mark.needs_root(or_a_login=True)
def test_no_forward_is_started_inside_a_transaction(station, running, agent_image, error_heals):
    lifeboat, pin = station.lifeboat, {"name": running.name, "container_id": running.containers()[0]}
    other = running.gateway.create_sandbox(f"{running.name}-too", agent_image, started=True)
    try:
        begun = lifeboat.ok("sandbox_recreate", **pin, state="proven", health=AT_ONCE)["transaction"]
        station.install(lifeboat_names=[running.name, other.name])
        wait_until(lambda: f"{other.name}: start-forward" in station.log, "a round of the unit", seconds=120)
        assert steps.phase(running) == "Ready"
        assert not is_listening(running.port)
        lifeboat.ok("sandbox_recreate", **pin, transaction_id=begun["id"])
    finally:
        station.manager.systemctl("stop", FORWARDS)
        running.gateway.delete_sandbox(other.name)


@pytest.mark.needs_root(or_a_login=True)
def test_check_mode_and_a_second_run_change_nothing(lifeboat, tmp_path):
    with workstation(tmp_path, lifeboat) as station:
        planned = station.play("--check", "--diff")
        assert succeeded(planned)["changed"] == 1
        assert station.units == []
        assert not station.directory.exists()
        assert "+RandomizedDelaySec=60" in planned.stdout
        assert [station.install()["changed"] for _ in range(2)] == [1, 0]
        assert succeeded(station.play("--check", lifeboat_watch_state="absent"))["changed"] == 1
        assert len(station.units) == 5
        assert [succeeded(station.play(lifeboat_watch_state="absent"))["changed"] for _ in range(2)] == [1, 0]


@pytest.mark.needs_root(or_a_login=True)
def test_odd_text_stays_text_in_the_units_and_in_their_runs(lifeboat, box, tmp_path):
    odd = "{{ 7*7 }} <script> =cmd() %h $HOME \"q\" 'a' \\n \x1b[31m é"
    box.run("--env", f"ODD={odd}")
    check = {"command": ["sh", "-c", '[ "$ODD" = "$0" ]', {"__ansible_unsafe": odd}], "settle": 0}
    lifeboat.options["health"] = check
    with workstation(tmp_path, lifeboat) as station:
        data = tmp_path / odd.replace("{{ 7*7 }}", "7*7").replace("$HOME", "$UNSET")
        station.manager.systemctl("set-environment", f"XDG_DATA_HOME={data}")
        station.install(lifeboat_metrics_dir=str(tmp_path))

        assert station.heal()["outcome"] == "healthy"

        assert (data / "lifeboat/watch/settings.json").stat().st_mode & 0o777 == 0o600
        assert box.name in (tmp_path / "lifeboat.prom").read_text()
        assert len(station.units) == 5
        verify(station.manager, *station.units)
        (system_unit := tmp_path / unit_files.system_unit_name(1000)).write_text(unit_files.system_unit(1000, 120))
        verify(station.manager, system_unit, scope="--system")


@pytest.mark.needs_root(or_a_login=True)
@pytest.mark.sweep
@pytest.mark.parametrize(
    ("variables", "complaint"),
    [
        ({"lifeboat_watch_ansible_dir": "/nowhere"}, "lifeboat.recovery.host -e lifeboat_host_pull=true"),
        ({"lifeboat_watch_ref": "--upload-pack=x"}, "lifeboat_watch_ref must be a branch"),
        ({"lifeboat_watch_interval": 0}, "lifeboat_watch_interval must be a number of seconds"),
        ({"lifeboat_options": {"gateway_service": "a\nExecStart=b"}}, "gateway_service must be the name of a unit"),
        ({"lifeboat_watch_backoff": {"dely": 1}}, "dely"),
        ({"lifeboat_hosts": "nobody"}, "No host matches"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_installed(lifeboat, tmp_path, variables, complaint):
    with workstation(tmp_path, lifeboat) as station:
        run = station.play(**variables)
        assert run.returncode == 2, run.stdout
        assert complaint in run.stdout, run.stdout
        assert station.units == []
        assert not station.directory.exists()
