"""The timer's own command, under a real systemd, with a repository that fails in every way."""

import base64
import contextlib
import http.server
import socket
import subprocess
import threading
from functools import partial
from pathlib import Path

import pytest
from support.containers.plain import docker, inspect
from support.hosts.watched import HEAL, Repository, workstation
from support.receiver import receiving
from support.scenes import succeeded

pytestmark = pytest.mark.needs_root(or_a_login=True)

PACKAGE = "plugins/module_utils/_lifeboat"
SECRET = "open/sesame@word"


@pytest.fixture
def repository(request, tmp_path):
    return Repository(tmp_path / "repository", packed=request.node.get_closest_marker("packed"))


@pytest.fixture
def station(lifeboat, box, tmp_path):
    box.run()
    with workstation(tmp_path, lifeboat) as made:
        made.variables.update(lifeboat_options={"health": {"settle": 0}}, lifeboat_watch_backoff={"delay": 0})
        yield made


def heals(station, box):
    """Check that a run heals the sandbox, and return the report's notes."""
    docker("kill", box.name)
    host = station.heal()
    assert host["outcome"] == "repaired", station.said
    assert inspect(box.name)["State"]["Status"] == "running", station.said
    return " ".join(host["notes"])


BREAKAGES = {
    "does not parse": ("playbooks/recover.yml", lambda text: text + "\n  ]not: [yaml\n"),
    "cannot be imported": (f"{PACKAGE}/repair/runner.py", lambda text: text + "\nimport nothing_of_the_kind\n"),
    "fails in a repair": (f"{PACKAGE}/repair/runner.py", lambda text: text + "\n_take_steps = None\n"),
    "refuses the settings": ("plugins/module_utils/_specs.py", lambda text: text.replace('"settle"', '"renamed"')),
    "matches no host": ("playbooks/recover.yml", lambda _: "- hosts: nobody\n  tasks: []\n"),
}


@pytest.mark.sweep
@pytest.mark.parametrize("breakage", BREAKAGES)
@pytest.mark.packed
def test_a_broken_commit_does_not_stop_the_healing(station, box, repository, breakage):
    broken = repository.commit(*BREAKAGES[breakage])
    station.install(lifeboat_watch_repository=repository.url, lifeboat_watch_backoff={})
    program = (station.directory / "watch.pyz").read_bytes()

    notes = heals(station, box)

    assert notes.startswith(f"commit {broken[:12]} ")
    assert "healing from the last good copy: the installed copy" in notes
    assert (station.directory / "watch.pyz").read_bytes() == program
    assert not (station.directory / "copies" / broken).exists()


@pytest.mark.packed
def test_a_pinned_tag_holds_and_a_commit_that_fails_late_gives_way_to_the_one_before(station, box, repository):
    repository.git("tag", "--annotate", "--message=A release", "release")
    late = repository.commit(*BREAKAGES["fails in a repair"])
    station.install(lifeboat_watch_repository=repository.url, lifeboat_watch_ref="release")
    assert heals(station, box) == ""
    assert f"trying commit {repository.first[:12]}" in station.said
    repository.git("tag", "--force", "release")
    assert station.heal()["notes"] == []
    assert f"trying commit {late[:12]}" in station.said

    notes = heals(station, box)

    assert f"commit {late[:12]} cannot run: internal-error" in notes
    assert f"last good copy: commit {repository.first[:12]}" in notes


def test_healing_survives_a_commit_that_breaks_the_units_own_program(station, box, repository):
    healing = f"{PACKAGE}/watch/run/healing.py"
    repository.commit(healing, lambda text: text + "\nHealing.run = None\n")
    station.install(lifeboat_watch_repository=repository.url)
    station.heal()
    repository.commit(healing, lambda text: text.replace("Healing.run = None", ""))

    heals(station, box)
    assert "the program has crashed" in station.said

    heals(station, box)
    assert "crashed" not in station.said


def test_a_commit_that_hangs_is_ended_and_not_tried_at_every_run(station, box, repository):
    hang = "- hosts: all\n  gather_facts: false\n  tasks:\n    - wait_for: {timeout: 3600}\n"
    repository.commit("playbooks/recover.yml", lambda _: hang)
    station.install(lifeboat_watch_repository=repository.url, lifeboat_watch_heal_timeout=60)
    assert "it did not end in 60 s" in heals(station, box)
    assert "it did not end in 60 s" in heals(station, box)
    assert "trying" not in station.said


def test_a_hanging_repository_stops_no_healing_and_a_second_run_reports_busy(station, box):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://reader:open%2Fsesame%40word@127.0.0.1:{server.getsockname()[1]}/lifeboat.git"
        station.variables.update(lifeboat_watch_repository=url, lifeboat_watch_fetch_timeout=15)
        installed = station.play("-vvv", "--diff")
        succeeded(installed)
        docker("kill", box.name)
        station.manager.systemctl("start", "--no-block", HEAL)
        server.settimeout(120)
        with server.accept()[0]:
            command_lines = all_command_lines()
            second = subprocess.run(
                ["sh", station.directory / "lifeboat-watch", "heal"], capture_output=True, text=True
            )
            assert station.finish(HEAL) == 0, station.log

    assert second.returncode == 75
    assert "another run is working" in second.stdout
    host = station.reported()
    assert host["outcome"] == "repaired"
    assert inspect(box.name)["State"]["Status"] == "running"
    assert "cannot be fetched from the repository: it gave no answer in 15 s" in host["notes"][0]
    assert url.rpartition("@")[2] in command_lines
    written = [file.read_text() for file in (*station.units, *station.reports.iterdir())]
    assert "sesame" not in " ".join([installed.stdout, command_lines, station.log, *written])


def all_command_lines():
    lines = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            lines.append(file.read_text(errors="replace"))
    return " ".join(lines)


class Guarded(http.server.SimpleHTTPRequestHandler):
    def send_head(self):
        if self.headers["Authorization"] == "Basic " + base64.b64encode(f"reader:{SECRET}".encode()).decode():
            return super().send_head()
        self.send_response(401)
        self.send_header("WWW-Authenticate", 'Basic realm="git"')
        return self.end_headers()

    def log_message(self, *_):
        pass


def test_a_credential_in_the_url_opens_the_repository_and_is_kept_only_in_the_settings(station, box, repository):
    repository.git("update-server-info")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), partial(Guarded, directory=repository.directory)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://reader:open%2Fsesame%40word@127.0.0.1:{server.server_port}/.git"
        station.install(lifeboat_watch_repository=url, lifeboat_watch_ref=repository.first)
        assert heals(station, box) == ""
        assert f"trying commit {repository.first[:12]}" in station.said
        server.shutdown()
    holders = [file.name for file in station.home.rglob("*") if file.is_file() and b"sesame" in file.read_bytes()]
    assert holders == ["settings.json"]
    assert "sesame" not in station.log


def test_a_run_leaves_alone_a_sandbox_that_a_controller_is_working_on(station, box):
    station.install()
    pin = {"name": box.name, "container_id": box.id, "health": {"settle": 0}}
    begun = station.lifeboat.ok("sandbox_recreate", **pin, state="prepared")["transaction"]

    (found,) = station.heal()["sandboxes"]

    assert found["outcome"] == "deferred"
    assert found["error"]["code"] == "sandbox-busy"
    assert station.lifeboat.ok("sandbox_recreate", **pin, transaction_id=begun["id"])["changed"]


def test_a_sandbox_that_fails_after_every_repair_is_given_up_on(station, box):
    backoff = {"delay": 0, "limit": 1}
    station.install(lifeboat_watch_backoff=backoff)
    # The timer's own counting is in the next test. This way is cheaper.
    docker("kill", box.name)
    station.lifeboat.ok("sandbox_recover", name=box.name, health={"settle": 0}, backoff=backoff)
    docker("kill", box.name)

    (found,) = station.heal(status=2)["sandboxes"]

    assert found["outcome"] == "needs_operator"
    assert found["error"]["code"] == "repair-limit-reached"
    assert "so no more are tried" in station.said
    assert inspect(box.name)["State"]["Status"] == "exited"


def test_by_default_the_second_repair_waits_and_the_first_is_alerted_on(station, box):
    with receiving() as receiver:
        station.install(
            lifeboat_watch_backoff={}, lifeboat_notify=receiver.url, lifeboat_watch_ping_url=receiver.ping_url
        )
        heals(station, box)
        assert (["was repaired" in alert["title"] for alert in receiver.take()], receiver.pings) == ([True], 1)
    # The service is now down, which must not fail the run.
    docker("kill", box.name)

    (found,) = station.heal()["sandboxes"]

    assert found["outcome"] == "deferred"
    assert found["error"]["code"] == "backing-off"
    assert inspect(box.name)["State"]["Status"] == "exited"
