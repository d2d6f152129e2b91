"""An operator's bad week, from the manual alone, on three SSH hosts with real Redis, PostgreSQL and a Compose pair."""

import contextlib
import json
import os
import shutil
import subprocess

import pytest
from support.collection import PYTHON, Lifeboat
from support.containers import postgres
from support.containers.images import build_image, program_files
from support.containers.plain import IDLE, Box, docker, inspect, shell
from support.containers.private_engine import PrivateEngine
from support.containers.redis import SERVER
from support.documents import manual
from support.hosts.fleet import open_fleet
from support.hosts.systemd import user_manager
from support.receiver import receiving
from support.scenes import AT_ONCE
from support.storage.quick_restic import quick_repository
from support.waiting import wait_until

pytestmark = pytest.mark.needs_root

# Each worker has its own, since they share the engine.
_NETWORK = f"10.78.{os.getpid() % 256}"
SUBNET, ADDRESS = f"{_NETWORK}.0/24", f"{_NETWORK}.9"


class Site:
    """desk-7 has the workloads, desk-9 is a spare with an engine of its own, and desk-1 has only a cache."""

    def __init__(self, fleet, name, directory):
        self.fleet, self.directory = fleet, directory
        self.repository = quick_repository(directory)
        self.names = {role: f"{name}-{role}" for role in ("app", "cache", "db", "other")}
        self.project, self.network = name, f"{name}-net"
        reaches_cache = ["redis-cli", "-h", "cache", "ping"]
        health = {"app": reaches_cache, "cache": ["redis-cli", "ping"], "db": ["psql", "-c", "SELECT 1"]}
        entries = [
            {"name": self.names[role], "health": {"command": check, **AT_ONCE}} for role, check in health.items()
        ]
        for host in map(fleet.add, ("desk-1", "desk-7", "desk-9")):
            host.variables["lifeboat_options"] = {
                "restic": self.repository.option,
                "store": host.directory / "state/store",
                "timeout": 30,
            }
        fleet.hosts["desk-7"].sandboxes += entries
        fleet.hosts["desk-9"].sandboxes += entries
        fleet.hosts["desk-1"].sandboxes.append({"name": self.names["other"], "health": AT_ONCE})

    def follow(self, page, heading, *more, status=0, words=()):
        """Run the first command under a heading of the manual."""
        (self.directory / "inventory.yml").write_text(json.dumps(self.fleet.inventory(), default=str))
        command = " ".join([manual.commands(manual.section(page, heading))[0], *more])
        for said, meant in dict(words).items():
            command = command.replace(said, meant)
        env = Lifeboat({"ANSIBLE_STDOUT_CALLBACK": "lifeboat.recovery.table"}).ansible_env(self.directory)
        done = subprocess.run(
            command, shell=True, cwd=self.directory, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout


@pytest.fixture(scope="module")
def spare_engine():
    engine = PrivateEngine()
    yield engine
    engine.close()


def there(engine, *words):
    return docker("--host", engine.url, *words)


@pytest.fixture
def site(box, redis_image, spare_engine, tmp_path):
    with open_fleet(box.image) as fleet:
        site = Site(fleet, box.name, tmp_path)
        fleet.hosts["desk-9"].variables["lifeboat_options"]["docker_host"] = spare_engine.url
        labels = [f"--label=com.docker.compose.project={site.project}"]
        docker("network", "create", "--internal", f"--subnet={SUBNET}", *labels, site.network)
        docker("volume", "create", *labels, f"{box.name}-data")
        pair = [*labels, f"--network={site.network}", "--restart=always"]
        Box(site.names["cache"], redis_image).run(
            *(*pair, "--label=com.docker.compose.service=cache", "--network-alias=cache", f"--ip={ADDRESS}"),
            f"--volume={box.name}-data:/data",
            command=SERVER,
        )
        Box(site.names["app"], redis_image).run(
            *pair, "--label=com.docker.compose.depends_on=cache:service_started:false"
        )
        wait_until(lambda: shell(site.names["cache"], "redis-cli set greeting hello || true") == "OK", "Redis")
        yield site
        for container in spare_engine.client.containers(all=True):
            spare_engine.client.remove_container(container["Id"], force=True)
        spare_engine.client.prune_networks()


def give_image(client, engine, image):
    list(engine.client.load_image(b"".join(client.get_image(image))))


def test_a_broken_repository_raises_an_alert_within_one_run_of_the_timer(site, tmp_path):
    host = site.fleet.hosts["desk-7"]
    del host.sandboxes[2]
    host.variables["lifeboat_options"]["restic"] = {**site.repository.option, "init": False}
    with contextlib.ExitStack() as stack:
        with host.inside.network():
            receiver = stack.enter_context(receiving())
            manager = stack.enter_context(user_manager(tmp_path / "systemd", {"HOME": str(host.directory)}))
        # A login's session would set this.
        login = host.directory / "python"
        login.write_text(f'#!/bin/sh\nXDG_RUNTIME_DIR={manager.env["XDG_RUNTIME_DIR"]} exec {PYTHON} "$@"\n')
        login.chmod(0o755)
        engine = {name: os.environ[name] for name in ["DOCKER_HOST"] if name in os.environ}
        host.variables.update(
            ansible_python_interpreter=login, lifeboat_notify=receiver.url, lifeboat_backup_environment=engine
        )
        site.follow("docs/monitoring.md", "Alerts", "--limit desk-7", words={"=daily": "=yearly"})
        assert receiver.take() == []
        site.repository.directory.rename(tmp_path / "unmounted")
        manager.systemctl("start", "lifeboat-backup.service", check=False)
        (alert,) = receiver.take()
        assert alert["message"].count("[restic-failed]") == 2


def test_a_destroyed_host_is_back_by_one_command(site, box, client, image_tag, redis_image, spare_engine):
    names = site.names
    postgres.build_postgres_image(client, db_image := image_tag("postgres"))
    Box(names["db"], db_image).run(f"--volume={box.name}-db:/sandbox", "--stop-signal=INT", command=())
    wait_until(lambda: postgres.ask(names["db"], "SELECT 1") == "1", "PostgreSQL", seconds=120)
    postgres.ask(names["db"], "CREATE TABLE kept AS SELECT 42")
    Box(names["other"], box.image).run()
    site.follow("docs/backups.md", "Backups", "--limit desk-1,desk-7")
    site.fleet.hosts["desk-7"].sleep()
    box.remove()

    restore = "docs/lost-host.md", "Bring back all that a host had"
    there(spare_engine, "network", "create", f"--subnet={SUBNET}", "in-the-way")
    said = site.follow(*restore, status=2)
    assert said.count("[image-missing]") == 3
    assert f"the network in-the-way has the addresses that {site.network} needs" in said
    assert spare_engine.client.containers(all=True) == []

    there(spare_engine, "network", "rm", "in-the-way")
    for image in (redis_image, db_image):
        give_image(client, spare_engine, image)
    site.follow(*restore)
    assert there(spare_engine, "exec", names["app"], "redis-cli", "-h", "cache", "get", "greeting") == "hello"
    assert there(spare_engine, "exec", names["db"], "psql", "-XAtc", "TABLE kept") == "42"
    assert len(spare_engine.client.containers(all=True)) == 3
    cache = spare_engine.client.inspect_container(names["cache"])
    assert cache["NetworkSettings"]["Networks"][site.network]["IPAddress"] == ADDRESS
    assert cache["HostConfig"]["RestartPolicy"]["Name"] == "always"
    network, volume = (
        spare_engine.client.inspect_network(site.network),
        spare_engine.client.inspect_volume(f"{box.name}-data"),
    )
    assert network["Internal"]
    assert network["Labels"] == volume["Labels"] == {"com.docker.compose.project": site.project}

    there(spare_engine, "exec", names["cache"], "redis-cli", "set", "greeting", "newer")
    assert "was restored before" in site.follow(*restore)
    assert there(spare_engine, "exec", names["cache"], "redis-cli", "get", "greeting") == "newer"


def test_a_pair_moves_and_comes_back_if_it_fails_there(site, client, redis_image, spare_engine):
    app, cache = site.names["app"], site.names["cache"]
    give_image(client, spare_engine, redis_image)
    move = "docs/lost-host.md", "Move a sandbox"
    words = {"lifeboat_names=notes": f"lifeboat_compose_project={site.project}"}
    own = site.fleet.hosts["desk-9"].sandboxes
    own[0], works = {"name": app, "health": {"command": ["false"], **AT_ONCE}, "timeout": 1}, own[0]
    assert "Running on desk-7 again" in site.follow(*move, words=words, status=2)
    assert shell(app, "redis-cli -h cache set greeting later") == "OK"
    assert (spare_engine.client.containers(), inspect(app)["HostConfig"]["RestartPolicy"]["Name"]) == ([], "always")

    own[0] = works
    assert "moved from desk-7 to desk-9" in site.follow(*move, words=words)
    assert there(spare_engine, "exec", app, "redis-cli", "-h", "cache", "get", "greeting") == "later"
    for name in (app, cache):
        old, new = inspect(name), spare_engine.client.inspect_container(name)
        assert [(each["State"]["Running"], each["HostConfig"]["RestartPolicy"]["Name"]) for each in (old, new)] == [
            (False, "no"),
            (True, "always"),
        ]

    there(spare_engine, "exec", cache, "redis-cli", "set", "greeting", "latest")
    assert "moved from desk-7 to desk-9" in site.follow(*move, words=words)
    there(spare_engine, "stop", app, cache)
    assert "this host has one of its own" in site.follow(*move, words=words, status=2)
    there(spare_engine, "start", cache)
    wait_until(lambda: "latest" in there(spare_engine, "exec", cache, "redis-cli", "get", "greeting"), "Redis")


def test_a_bad_upgrade_is_undone_by_one_command_and_only_where_it_was_made(site, box, client, image_tag):
    cache, other = site.names["cache"], site.names["other"]
    # The new version flushes the data at its first start, and is healthy afterwards.
    files = {
        "/data/.keep": "",
        "/usr/local/bin/redis-server": ('#!/bin/sh\nrm -r /data/append*; exec /usr/bin/redis-server "$@"', 0o755),
    }
    for program in ("redis-server", "redis-cli"):
        files.update(program_files(shutil.which(program), f"/usr/bin/{program}"))
    build_image(client, bad := image_tag("redis"), files=files)
    old_image, untouched = inspect(cache)["Image"], Box(other, box.image).run(command=IDLE)
    host = site.fleet.hosts["desk-7"]
    options = {**host.sandboxes[1], "store": str(host.variables["lifeboat_options"]["store"]), "image": bad}
    call = json.dumps({"ANSIBLE_MODULE_ARGS": {**options, "container_id": inspect(cache)["Id"]}})
    module = [PYTHON, "-m", "ansible_collections.lifeboat.recovery.plugins.modules.sandbox_recreate"]
    subprocess.run(
        [*host.inside.enter, *module], input=call.encode(), env=Lifeboat().env, check=True, capture_output=True
    )
    assert shell(cache, "redis-cli get greeting") == ""

    said = site.follow(
        "docs/upgrading.md", "Going back", "--limit desk-1,desk-7", words={"=notes": f"={cache},{other}"}
    )
    assert (inspect(cache)["Image"], shell(cache, "redis-cli get greeting")) == (old_image, "hello")
    assert f"image: from {bad} (" in said
    assert "it has no upgrade to undo" in said
    assert inspect(other)["Id"] == untouched
