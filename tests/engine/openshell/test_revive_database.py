"""Which file a revive takes for the gateway's database, and which it refuses."""

import os
import subprocess
import sys
import time

import pytest
from support.containers.plain import inspect
from support.hosts.systemd import user_manager
from support.openshell import steps
from support.openshell.gateways import FINAL
from support.openshell.protos import connect, stored_row
from support.openshell.scripted import REAL
from support.scenes import AT_ONCE, only


@pytest.fixture
def aimed_at(new_gateway):
    return new_gateway(FINAL)


@pytest.fixture
def broken(aimed_at, agent_image, name, nemo):
    """Give a sandbox in Error whose container runs, so that a stop would show."""
    sandbox = aimed_at.create_sandbox(name, agent_image)
    steps.break_into_error(sandbox, "restart")
    # The gateway writes the row once more when it sees the container running again.
    time.sleep(steps.ONE_POLL)
    return sandbox


def copy_of(gateway, file, *statements):
    with connect(gateway.database) as original, connect(file) as copy:
        original.backup(copy)
        for statement in statements:
            copy.execute(statement)
    return file


def refusal(nemo, sandbox, **options):
    """Run a recover that must neither stop the container nor touch the row, and return the reason."""
    (container,), file = sandbox.containers(), sandbox.gateway.database
    before = inspect(container)["State"], stored_row(file, sandbox.id)["payload"]
    result = nemo.fails("revive-refused", "sandbox_recover", **options)
    assert (inspect(container)["State"], stored_row(file, sandbox.id)["payload"]) == before
    assert steps.phase(sandbox) == "Error"
    assert "revive" not in result.verbs
    return result["error"]["reason"]


def test_a_file_that_is_not_this_gateways_database_is_named_and_not_written(nemo, broken, aimed_at, tmp_path):
    (text := tmp_path / "notes").write_text("These are not the records.\n" * 99)
    os.mkfifo(pipe := tmp_path / "pipe")
    (empty := tmp_path / "empty").touch()
    changes = {
        "other": "DELETE FROM objects",
        "stale": "UPDATE objects SET resource_version = resource_version - 1",
        "columns": "ALTER TABLE objects RENAME COLUMN payload TO body",
        "json": "UPDATE objects SET payload = CAST('{\"phase\": 3}' AS BLOB)",
        "cut": "UPDATE objects SET payload = substr(payload, 1, length(payload) - 1)",
    }
    copies = {key: copy_of(aimed_at, tmp_path / key, change) for key, change in changes.items()}
    expected = {
        tmp_path / "absent": "database-missing",
        **dict.fromkeys([text, pipe, tmp_path], "database-not-sqlite"),
        **dict.fromkeys([copies["other"], copies["stale"]], "database-of-another-gateway"),
        **dict.fromkeys([empty, copies["columns"], copies["json"], copies["cut"]], "database-unknown-shape"),
    }
    contents = {file: file.read_bytes() for file in expected if file.is_file()}

    reasons = {file: refusal(nemo, broken, gateway_database=file, allow_rebuild=True) for file in expected}

    assert reasons == expected
    assert {file: file.read_bytes() for file in expected if file.is_file()} == contents
    assert nemo.ok("sandbox_backup_info")["backups"], "its state is saved all the same"
    nemo.fails("invalid-input", "sandbox_recover", gateway_database=f"sqlite:{aimed_at.database}")


def test_a_database_that_is_read_only_or_busy_is_refused_until_it_is_not(nemo, broken, aimed_at):
    for place in (aimed_at.database, aimed_at.database.parent):
        place.chmod((mode := place.stat().st_mode) & ~0o222)
        try:
            assert refusal(nemo, broken) == "database-read-only"
            assert only(nemo.ok("sandbox_info"))["plan"] == ["save"]
        finally:
            place.chmod(mode)
    with connect(aimed_at.database) as holder:
        holder.execute("BEGIN IMMEDIATE")
        assert refusal(nemo, broken, allow_rebuild=True) == "database-busy"
    assert nemo.ok("sandbox_recover", health=AT_ONCE).verbs == ["revive", "start-forward"]


def test_a_copy_that_cannot_be_told_from_the_database_gets_its_row_back(nemo, broken, aimed_at, cli, tmp_path):
    copy = copy_of(aimed_at, tmp_path / "copy.db")
    payload = stored_row(copy, broken.id)["payload"]
    # The copy follows the gateway's versions for as long as it is in Error.
    follow = f"ATTACH '{aimed_at.database}' AS own; UPDATE main.objects AS o SET resource_version = "
    follow += "(SELECT resource_version FROM own.objects WHERE id = o.id) WHERE hex(payload) = '{}'"
    cli.on("sandbox list", f'sqlite3 {copy} "{follow.format(payload.hex().upper())}"; exec {REAL}', always=True)

    result = nemo.fails("revive-refused", "sandbox_recover", gateway_database=copy)

    assert "edit was undone" in result["msg"], result
    assert steps.phase(broken) == "Error", result
    assert stored_row(copy, broken.id)["payload"] == payload


@pytest.mark.needs_root(or_a_login=True)
def test_the_database_is_found_by_the_gateways_process_its_unit_and_nemoclaws_registry(
    nemo, broken, aimed_at, tmp_path
):
    if aimed_at.live:
        pytest.skip("the real gateway's own process always leads to it")

    def outcome():
        described = only(nemo.ok("sandbox_info"))
        return described["error"].get("reason") or described["plan"][0]

    def outcome_beside_process(*arguments, **options):
        command = [sys.executable, "-c", "input()", *arguments]
        holding = {"pass_fds": [aimed_at.listener.fileno()], "stdin": subprocess.PIPE}
        with subprocess.Popen(command, **holding, **options) as process:
            try:
                return outcome()
            finally:
                process.kill()

    assert outcome() == "revive"
    (directory := tmp_path / "my state/openshell/gateway").mkdir(parents=True)
    aimed_at.database.rename(file := directory / "openshell.db")
    url = f"sqlite://{file}?mode=rwc".replace(" ", "%20")
    assert outcome() == "database-missing"
    assert outcome_beside_process("--db-url", url) == "revive"
    assert outcome_beside_process("--db-url=sqlite:openshell.db", cwd=directory) == "revive"
    assert outcome_beside_process(env={"OPENSHELL_DB_URL": f"sqlite:{file}"}) == "revive"
    assert outcome_beside_process(env={"XDG_STATE_HOME": str(directory.parents[1])}) == "revive"
    assert outcome_beside_process("--db-url", "postgres://gateway:hunter2@db/records") == "database-not-sqlite"

    aimed_at.update_row(broken.name, openshellGatewayStateDir=str(directory))
    assert outcome() == "revive"
    aimed_at.update_row(broken.name, openshellGatewayStateDir=None)

    with user_manager(tmp_path / "systemd") as manager:
        nemo.env["XDG_RUNTIME_DIR"] = manager.env["XDG_RUNTIME_DIR"]
        unit = f'[Service]\nExecStart=true --port {aimed_at.port}\nEnvironment="OPENSHELL_DB_URL=sqlite:{file}"\n'
        manager.install("openshell-gateway.service", unit)
        assert outcome() == "revive"
    file.rename(aimed_at.database)
