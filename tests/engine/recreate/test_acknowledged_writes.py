"""A workload that never stops writing, and says outside which rows it has committed."""

import contextlib
import json
import shutil
import sqlite3

import pytest
from support.containers.images import program_files, sandbox_image
from support.containers.plain import docker
from support.scenes import AT_ONCE, POLICY

MODES = ("wal", "delete")
RECREATES = [2, pytest.param(20, marks=pytest.mark.full_size)]
# A stop ends the shell, and so kills both writers in the middle of whatever they are doing.
WORKLOAD = """#!/bin/sh
trap 'exit 0' TERM
cd /sandbox; mkdir -p temporary
for mode in wal delete; do
    {
        echo ".output /dev/null"; echo "PRAGMA journal_mode=$mode; CREATE TABLE IF NOT EXISTS rows (token TEXT);"
        echo ".output stdout"; echo "SELECT '';"
        while usleep 100000; do
            read -r token < /proc/sys/kernel/random/uuid
            echo "INSERT INTO rows VALUES ('$token'); SELECT '$token';"
            echo churn > "temporary/$token"; rm "temporary/$token"
        done
    } | sqlite3 -bail "$mode.db" >> "/data/$mode" &
done
wait
"""


@pytest.fixture
def image(client, image_tag, volume):
    sqlite = shutil.which("sqlite3")
    assert sqlite, "this test needs the sqlite3 command"
    files = {"/usr/local/bin/nemoclaw-start": (WORKLOAD, 0o755), **program_files(sqlite, "/usr/bin/sqlite3")}
    image = sandbox_image(client, image_tag("sqlite"), files=files)
    script = "touch /data/wal /data/delete; chmod 666 /data/*"
    docker("run", "--rm", "--user=0", "--network=none", f"--volume={volume}:/data", image, "sh", "-c", script)
    return image


def acknowledged(container):
    """Wait for each writer to commit one more row, and return the acknowledged rows. A kill can truncate a line."""
    more = 'n=$(wc -l < $mode); until [ "$(wc -l < $mode)" -gt $((n + 1)) ]; do sleep 0.1; done'
    script = f'cd /data; for mode in {" ".join(MODES)}; do {more}; sed "s/^/$mode:/" $mode; done'
    rows = [line.split(":") for line in docker("exec", container, "timeout", "60", "sh", "-c", script).split()]
    return {mode: {token for of, token in rows if of == mode and len(token) == 36} for mode in MODES}


def check_recreates(count, lifeboat, container, directory, **options):
    for _ in range(count):
        earlier = acknowledged(container)
        done = lifeboat.ok("sandbox_recreate", container_id=container, excludes=["/data"], health=AT_ONCE, **options)
        assert done["transaction"]["new_id"] != container
        container = done["transaction"]["new_id"]
    seen = acknowledged(container)
    assert all(seen[mode] > earlier[mode] and len(seen[mode]) >= count for mode in MODES)
    lifeboat.ok("sandbox", state="stopped")
    docker("cp", f"{container}:/sandbox", directory)
    for mode in MODES:
        with contextlib.closing(sqlite3.connect(directory / "sandbox" / f"{mode}.db")) as database:
            assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            assert seen[mode] - {token for (token,) in database.execute("SELECT token FROM rows")} == set()


@pytest.mark.parametrize("count", RECREATES)
def test_recreates_lose_no_acknowledged_row(box, image, volume, lifeboat, tmp_path, count):
    container = box.run(f"--volume={volume}:/data", image=image, command=["nemoclaw-start"])
    try:
        check_recreates(count, lifeboat, container, tmp_path, paths=["/sandbox"], outside_changes="ignore")
    finally:
        docker("rm", "--force", *box.all())


@pytest.mark.parametrize("count", RECREATES)
def test_recreates_of_an_openshell_sandbox_lose_no_acknowledged_row(
    error_heals, image, volume, nemo, gateway, name, tmp_path, count
):
    (policy := tmp_path / "policy").write_text(json.dumps(POLICY))
    mounts = {"docker": {"mounts": [{"type": "volume", "source": volume, "target": "/data", "read_only": False}]}}
    flags = ["--policy", policy, "--driver-config-json", json.dumps(mounts)]
    sandbox = gateway.create_sandbox(name, image, agent=None, flags=flags)
    try:
        gateway.replace_keepalive(sandbox)
        check_recreates(count, nemo, sandbox.containers()[0], tmp_path)
    finally:
        gateway.delete_sandbox(name)
