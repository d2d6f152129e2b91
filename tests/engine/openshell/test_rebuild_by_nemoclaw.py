"""The last resort for a sandbox that NemoClaw has tied to its ID: its own rebuild, with nothing deleted first."""

import json
import os
import signal
import subprocess

import pytest
from support import collection
from support.containers.plain import docker, shell
from support.openshell import steps
from support.scenes import AT_ONCE, MEMORY, only, recalled, remember
from support.standin.nemoclaw import StandInNemoClaw

NOTE = "/sandbox/note.md"


@pytest.fixture
def aimed_at(final_gateway):
    return final_gateway


@pytest.fixture
def nemoclaw(nemo, final_gateway, agent_image, name, tmp_path):
    """Give NemoClaw, whose `sandbox` has a start script that fails, and is in Error with its container running."""
    sandbox = final_gateway.create_sandbox(name, agent_image)
    remember(container := sandbox.containers()[0])
    shell(container, f"echo in the layer > {NOTE}")
    steps.break_into_error(sandbox, "restart")
    shell(container, "cd /usr/local/bin; printf '#!/bin/sh\\nexit 3\\n' > new; chmod 755 new; mv new nemoclaw-start")
    stand_in = StandInNemoClaw(sandbox, agent_image, tmp_path)
    nemo.env["PATH"] = f"{tmp_path}:{nemo.env['PATH']}"
    nemo.options["health"] = AT_ONCE
    yield stand_in
    stand_in.close()
    final_gateway.delete_sandbox(name)


def has_its_state(sandbox):
    return (shell(*sandbox.containers(), f"cat {NOTE}"), recalled(sandbox.port)) == ("in the layer", MEMORY)


def test_when_the_revive_keeps_failing_nemoclaw_rebuilds_it_and_the_state_is_checked(nemo, nemoclaw):
    old, unattended = nemoclaw.sandbox, {"allow_rebuild": True, "backoff": {"delay": 0}}
    assert "rebuild" not in nemo.fails("rebuild-required", "sandbox_recover", **unattended).verbs

    result = nemo.ok("sandbox_recover", **unattended)

    # A real gateway can show Ready for a moment before the start script fails, and then the agent is restarted first.
    steps_taken = [verb for verb in result.verbs if verb not in ("save", "recover-agent")]
    assert steps_taken == ["revive", "rebuild", "start-forward"]
    assert nemoclaw.calls == [f"{old.name} rebuild --yes"]
    assert nemoclaw.sandbox.id != old.id
    assert has_its_state(nemoclaw.sandbox)
    assert nemo.ok("sandbox_recover")["changed"] is False
    del nemo.options["health"]
    assert "NemoClaw's rebuild" in nemo.ok("sandbox_backup_info")["backups"][0]["held"]


def test_the_printed_commands_keep_the_record_and_the_state(nemo, nemoclaw):
    error = nemo.fails("rebuild-required", "sandbox_recover", allow_revive=False)["error"]
    assert nemoclaw.calls == []
    assert "lifeboat_allow_rebuild=true" in error["hint"]

    subprocess.run(["sh", "-ec", "\n".join(error["commands"])], env=nemo.env, check=True, timeout=90)

    assert nemo.ok("sandbox_recover").verbs == ["start-forward"]
    assert has_its_state(nemoclaw.sandbox)


def test_where_nemoclaw_could_not_save_the_state_it_is_neither_run_nor_advised(nemo, nemoclaw, agent_image):
    sandbox, gateway = nemoclaw.sandbox, nemoclaw.sandbox.gateway
    nemo.options.update(allow_revive=False, allow_rebuild=True)

    def objection():
        error = nemo.fails("rebuild-required", "sandbox_recover")["error"]
        assert "commands" not in error
        assert "Do not delete" in error["hint"]
        assert nemoclaw.calls == []
        return error["msg"]

    assert only(nemo.ok("sandbox_info"))["plan"] == ["save", "rebuild", "start-forward"]
    other = docker("create", f"--volume={sandbox.volume}:/data", agent_image)
    try:
        assert "another container uses the state volume" in objection()
    finally:
        docker("rm", other)
    gateway.update_row(sandbox.name, workload=None)
    assert "`workload`" in objection()
    (gateway.nemoclaw_dir / "source/.version").write_text("0.0.129")
    assert "v0.0.130" in objection()
    gateway.update_row(sandbox.name, agent="hermes")
    assert "cannot save hermes" in objection()
    gateway.update_row(sandbox.name, lifecycleLiveIdentityFingerprint="ab" * 32)
    assert "fingerprint of another sandbox" in objection()


def test_a_rebuild_that_loses_a_file_fails_and_names_the_backup_that_has_it(nemo, nemoclaw):
    nemoclaw.after_creation = lambda: shell(*nemoclaw.sandbox.containers(), f"rm {NOTE}")

    result = nemo.fails("rebuild-failed", "sandbox_recover", allow_revive=False, allow_rebuild=True)

    assert NOTE in result["msg"]
    backup_id = result["error"]["hint"].partition("backup_id: ")[2].partition("`")[0]
    (new,) = nemoclaw.sandbox.containers()
    nemo.ok("sandbox_restore", container_id=new, backup_id=backup_id, allow_other_identity=True)
    assert shell(new, f"cat {NOTE}") == "in the layer"


def test_a_rebuild_that_stops_after_its_deletion_keeps_the_policy_and_is_taken_up(nemo, nemoclaw):
    nemoclaw.after_deletion = lambda: "the new release rejects the policy"

    error = nemo.fails("rebuild-failed", "sandbox_recover", allow_revive=False, allow_rebuild=True)["error"]

    (directory,) = collection.journal_folders(nemoclaw.sandbox.name)
    assert "filesystem_policy" in json.loads((directory / "journal.json").read_text())["rebuild"]["recipe"]["policy"]
    assert "rejects the policy" in (directory / "nemoclaw-rebuild.log").read_text()
    subprocess.run(["sh", "-ec", "\n".join(error["commands"])], env=nemo.env, check=True, timeout=90)
    assert nemo.ok("sandbox_recover").verbs == ["settle", "start-forward"]
    assert has_its_state(nemoclaw.sandbox)


def test_a_run_that_is_killed_while_nemoclaw_works_leaves_the_check_to_the_next(nemo, nemoclaw):
    def lose_a_file_and_kill_the_run():
        shell(*nemoclaw.sandbox.containers(), f"rm {NOTE}")
        os.kill(nemoclaw.parent_of_caller, signal.SIGKILL)

    nemoclaw.after_creation = lose_a_file_and_kill_the_run
    nemo.fails("transaction-abandoned", "sandbox_recover", allow_revive=False, allow_rebuild=True)

    result = nemo.fails("rebuild-failed", "sandbox_recover")

    assert result.verbs == ["settle"]
    assert NOTE in result["msg"]
