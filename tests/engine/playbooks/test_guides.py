"""The commands of the README and the main guides, run as they are written but for the names in them."""

import json
import re
import subprocess
from datetime import datetime, timedelta, timezone

import pytest
import yaml
from support.collection import PYTHON
from support.containers.plain import docker, inspect, shell
from support.containers.versions import build_version
from support.documents import manual
from support.hosts.watched import Repository
from support.scenes import AT_ONCE, MEMORY, MEMORY_FILE, remember
from support.waiting import wait_until


class Reader:
    """Someone in a directory with an inventory.yml, whose one host is this machine."""

    def __init__(self, directory, lifeboat, words=None, **sandbox):
        self.directory, self.env = directory, lifeboat.ansible_env(directory)
        name = lifeboat.options["name"]
        self.words = {f"{key}={said}": f"{key}={name}" for key in ("name", "names") for said in ("notes", "helpdesk")}
        self.words.update(words or {})
        host = {
            "ansible_connection": "local",
            "ansible_python_interpreter": PYTHON,
            "lifeboat_report_dir": directory,
            "lifeboat_sandboxes": [{**lifeboat.options, "health": AT_ONCE, **sandbox}],
        }
        inventory = {"workstations": {"hosts": {"desk-7": host}}}
        (directory / "inventory.yml").write_text(json.dumps(inventory, default=str))

    def filled_in(self, text):
        pattern = "|".join(map(re.escape, sorted(self.words, key=len, reverse=True)))
        return re.sub(pattern, lambda found: str(self.words[found[0]]), text)

    def type(self, command, status=0):
        done = subprocess.run(
            ["sh", "-c", f"{self.filled_in(command)}\n"],
            cwd=self.directory,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=900,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    def follow(self, page, heading, status=0):
        commands = manual.commands(manual.section(page, heading))
        assert commands
        return [self.type(command, status) for command in commands]


def test_the_readme_installs_the_collection_and_repairs_a_host(lifeboat, box, tmp_path):
    box.run()
    docker("kill", box.name)
    reader = Reader(Repository(tmp_path / "clone").directory, lifeboat)
    reader.env["ANSIBLE_COLLECTIONS_PATH"] = str(tmp_path / "installed")
    # `host` would install packages on this machine, and has tests of its own. The tutorial has the other two.
    callback, _host, _status, recover, _backup = manual.commands(manual.section("README.md", "Use it"))
    reader.follow("README.md", "Install")
    assert "repaired (start)" in reader.type(f"{callback}\n{recover}")
    assert inspect(box.name)["State"]["Running"]


@pytest.fixture
def notes(client, image_tag, lifeboat, box, tmp_path):
    """Run a container on notes:1.0. Version 2.0 converts its index, and 1.0 cannot start on that."""
    images = {f"notes:{version}": build_version(client, image_tag("notes"), version) for version in ("1.0", "2.0")}
    box.run(image=images["notes:1.0"], command=())
    box.sh("mkdir -p /srv/notes; echo first > /srv/notes/index")
    return Reader(tmp_path, lifeboat, images, paths=["/srv/notes"], health={"settle": 1})


def version_and_index(box):
    return inspect(box.name)["Config"]["Image"], box.sh("cat /srv/notes/index").split()


def test_a_custom_check_vetoes_or_allows_an_upgrade_which_is_then_undone(notes, box):
    where = "docs/upgrading.md", "With a check of your own"
    (check,) = manual.examples(manual.section(*where), "yaml")
    (notes.directory / "smoke-test.yml").write_text(check.replace("/srv/notes/index", "/srv/notes/absent"))
    assert "rolled_back" in notes.follow(*where, status=2)[0]
    assert version_and_index(box) == (notes.words["notes:1.0"], ["first"])
    (notes.directory / "smoke-test.yml").write_text(check)
    notes.follow(*where)
    assert version_and_index(box) == (notes.words["notes:2.0"], ["first", "converted"])
    notes.follow("docs/upgrading.md", "Going back")
    assert version_and_index(box) == (notes.words["notes:1.0"], ["first"])


def test_an_earlier_days_memory_comes_back_and_nothing_else(nemo, running, tmp_path):
    (container,) = running.containers()
    remember(container)
    reader = Reader(tmp_path, nemo)
    reader.type(manual.commands(manual.section("docs/backups.md", "Backups"))[0])
    (tuesday,) = nemo.ok("sandbox_backup_info")["backups"]
    midnight = datetime.now(timezone.utc) + timedelta(seconds=1)
    reader.words["2026-12-23"] = midnight.isoformat(timespec="seconds")
    wait_until(lambda: datetime.now(timezone.utc) > midnight, "the next day")
    shell(container, f"echo forgotten > {MEMORY_FILE}; echo later > /sandbox/later.md", user="sandbox")
    wednesday = nemo.ok("sandbox_backup")["backup"]

    plan, done = reader.follow("docs/restoring.md", "Last Tuesday's memory")
    assert MEMORY_FILE in plan
    assert tuesday["id"] in plan
    assert tuesday["id"] in done
    assert shell(container, f"cat {MEMORY_FILE} /sandbox/later.md") == f"{MEMORY}\nlater"

    (listed,) = reader.follow("docs/restoring.md", "Choosing a backup")
    assert listed.index(wednesday["id"]) < listed.index(tuesday["id"])


def test_a_custom_play_saves_and_restores(lifeboat, box, store, tmp_path):
    box.run()
    remember(box.name)
    reader = Reader(tmp_path, lifeboat, {"helpdesk": box.name, "/srv/backups/alice": store})
    examples = manual.examples(reader.filled_in(manual.section("docs/playbooks.md", "Your own plays")), "yaml")
    (play,), restore = map(yaml.safe_load, examples)
    play["tasks"] += [{"ansible.builtin.command": f"docker exec {box.name} rm {MEMORY_FILE}"}, *restore]
    (tmp_path / "play.yml").write_text(json.dumps([play]))
    reader.type("ansible-playbook -i inventory.yml play.yml")
    assert box.sh(f"cat {MEMORY_FILE}") == MEMORY


def test_the_runbook_leads_out_of_a_failed_rollback(lifeboat, box, tmp_path):
    flags = "--network=none", f"--volume={box.name}-db:/db"
    old = box.run(*flags)
    docker("rm", lifeboat.ok("sandbox_recreate", container_id=old, state="staged")["transaction"]["new_id"])
    other = box.run(*flags)
    lifeboat.fails("rollback-failed", "sandbox_recreate", container_id=old, state="rolled_back")
    docker("stop", other)
    Reader(tmp_path, lifeboat).follow("docs/errors.md", "After a failed rollback")
    assert box.id == old
    assert inspect(old)["State"]["Running"] is True


def test_the_runbook_ends_a_transaction_that_waits_for_approval(lifeboat, box, tmp_path):
    old = box.run()
    options = {"container_id": old, "transaction_id": "mine", "needs_approval": True, "lease": 1, "health": AT_ONCE}
    lifeboat.ok("sandbox_recreate", state="proven", **options)
    wait_until(lambda: lifeboat.attempt("sandbox_recover").code == "approval-required", "the lease to end")
    reader = Reader(tmp_path, lifeboat, {"TRANSACTION": "mine", "CONTAINER": old})
    reader.follow("docs/errors.md", "After a check that never ended")
    assert box.all() == [old]
    assert inspect(old)["State"]["Running"] is True
