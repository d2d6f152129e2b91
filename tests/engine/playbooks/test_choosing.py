"""Choosing containers by label or Compose project, and hosts that have nothing to look at."""

import json

import pytest
from support.collection import forget
from support.containers.plain import Box, docker, inspect
from support.hosts.watched import workstation
from support.scenes import AT_ONCE, succeeded


@pytest.fixture
def project(lifeboat, box):
    """Run a Compose project whose `app` depends on its `db`, and a container that is none of it."""
    del lifeboat.options["name"]
    lifeboat.options["health"] = AT_ONCE
    boxes = {service: Box(f"{box.name}-{service}", box.image) for service in ("app", "db", "run")}
    for service, more in (
        ("app", "depends_on=db:service_started:false"),
        ("db", "oneoff=False"),
        ("run", "oneoff=True"),
    ):
        labels = (f"project={box.name}", f"service={service}", more)
        boxes[service].run(*(f"--label=com.docker.compose.{label}" for label in labels))
    box.run()
    yield boxes
    for each in boxes.values():
        forget(each.name)


def test_a_project_is_stopped_in_the_reverse_of_its_order_and_nothing_else_is(lifeboat, box, project):
    succeeded(lifeboat.playbook("stop", lifeboat_compose_project=box.name, lifeboat_sandboxes=[{"name": box.name}]))
    app, db, run, other = (inspect(each.name)["State"] for each in (*project.values(), box))
    assert [state["Running"] for state in (app, db, run, other)] == [False, False, True, True]
    assert app["FinishedAt"] < db["FinishedAt"]


def test_a_role_chooses_by_label_too(lifeboat, box, project, tmp_path):
    docker("kill", project["db"].name, box.name)
    (own := tmp_path / "own.yml").write_text(
        '[{hosts: all, gather_facts: false, roles: ["lifeboat.recovery.recover"]}]'
    )
    labels = {"com.docker.compose.project": box.name, "com.docker.compose.service": "db"}
    succeeded(lifeboat.playbook(own, lifeboat_container_labels=labels))
    assert [inspect(each.name)["State"]["Running"] for each in (project["db"], box)] == [True, False]


@pytest.mark.needs_root(or_a_login=True)
def test_the_timer_and_the_watch_choose_anew_at_each_run(lifeboat, box, project, store, tmp_path):
    with workstation(tmp_path, lifeboat) as station:
        (own := tmp_path / "own.yml").write_text(
            '[{hosts: all, gather_facts: false, roles: ["lifeboat.recovery.backup", "lifeboat.recovery.watch"]}]'
        )
        given = {"lifeboat_backup_schedule": "yearly", "lifeboat_backup_check_every": "never", **station.variables}
        given["lifeboat_backup_environment"] = station.variables["lifeboat_watch_environment"]
        succeeded(lifeboat.playbook(own, lifeboat_compose_project=box.name, **given))
        docker("rm", "--force", project["app"].name, project["run"].name)
        project["run"].run(f"--label=com.docker.compose.project={box.name}")
        station.manager.systemctl("start", "lifeboat-backup.service")
        assert sorted(each.name for each in store.iterdir()) == [project["db"].name, project["run"].name]
        docker("kill", project["run"].name, box.name)
        healed = {each["name"]: each["outcome"] for each in station.heal()["sandboxes"]}
        assert healed == {project["db"].name: "healthy", project["run"].name: "repaired"}
        docker("rm", "--force", project["db"].name, project["run"].name)
        station.manager.systemctl("start", "lifeboat-backup.service", check=False)
        # As after a reboot, systemd no longer knows that the run failed.
        station.manager.systemctl("reset-failed", "lifeboat-backup.service")
        lifeboat.env.update(
            XDG_CONFIG_HOME=str(station.manager.units.parents[1]),
            XDG_DATA_HOME=str(station.directory.parents[1]),
        )
        (finding,) = lifeboat.ok("sandbox_info", name=box.name)["host"]["findings"]
        assert f"failed: no container has com.docker.compose.project={box.name}" in finding["msg"]


def test_a_recreate_that_left_the_name_without_a_container_is_found_by_label(lifeboat, box, project, tmp_path):
    db = project["db"]
    lifeboat.ok("sandbox_recreate", name=db.name, container_id=(original := db.id), state="staged")
    docker("rm", "--force", db.name)
    lifeboat.playbook("status", lifeboat_compose_project=box.name, lifeboat_report_dir=tmp_path)
    (host,) = json.loads((tmp_path / "report.json").read_text())["hosts"]
    assert {each["name"]: each["healthy"] for each in host["sandboxes"]} == {project["app"].name: True, db.name: False}
    lifeboat.ok("sandbox_recreate", name=db.name, container_id=original, state="rolled_back")


def test_with_nothing_to_look_at_status_lists_what_could_be_named(lifeboat, box, project, proxy, tmp_path):
    ours = [
        {"Id": "1" * 64, "Names": [f"/{each.name}"], "Labels": inspect(each.name)["Config"]["Labels"]}
        for each in (project["db"], box)
    ]
    # Other tests' containers are on the engine too.
    proxy.on(r"GET /containers/json", lambda call: call.answer_with([] if "label" in call.line else ours), times=99)
    run = lifeboat.playbook("status", lifeboat_report_dir=tmp_path)
    succeeded(run)
    assert "Nothing was checked." in run.stdout
    assert f"could be named: {box.name}, {box.name}-db (Compose project {box.name})" in run.stdout
    assert "healthy" not in run.stdout


def test_a_name_is_no_failure_where_it_has_never_been_but_is_where_it_was_lost(lifeboat, box, proxy, tmp_path):
    box.run()
    docker("kill", box.name)
    name = lifeboat.options.pop("name")
    del lifeboat.options["docker_host"]
    # The second host's engine has no container, and another data directory.
    proxy.on("GET /containers/json", lambda call: call.answer_with([]), times=99)
    proxy.on(f"GET /containers/{name}", lambda call: call.answer(404, "no such container"), times=99)
    entries = {"has": {}, "lacks": {"docker_host": proxy.url}}
    hosts = {
        host: {"ansible_connection": "local", "lifeboat_sandboxes": [{"name": name, **own}]}
        for host, own in entries.items()
    }
    (inventory := tmp_path / "hosts.json").write_text(json.dumps({"all": {"hosts": hosts}}))
    given = {"inventory": str(inventory), "lifeboat_options": {"health": AT_ONCE}}
    run = lifeboat.playbook("recover", **given)
    assert run.returncode == 0, run.stdout
    assert "Hosts: 1 repaired, 1 with nothing to check." in run.stdout
    # Both are this machine, so both now have its record.
    run = lifeboat.playbook("status", **given)
    assert run.returncode == 2
    assert "[sandbox-not-found]" in run.stdout
