"""Living beside the `nemoclaw` command: its lock, its gates and its Shields."""

import hashlib
import json
import os
import shutil
import socket
import subprocess
import threading
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from support.collection import for_gateway
from support.containers.plain import shell, tree
from support.openshell import steps
from support.openshell.scripted import KILL_CALLER, REAL
from support.scenes import AT_ONCE, install_nemoclaw, layer, only
from support.waiting import is_listening

MACHINE_IDS = ("/etc/machine-id", "/var/lib/dbus/machine-id")
CREDENTIALS = "/sandbox/.openclaw/credentials"
SEAL = f"""
mkdir -p {CREDENTIALS}; echo key > {CREDENTIALS}/key; echo '{{}}' > /sandbox/.openclaw/openclaw.json
chown 0:0 /sandbox/.openclaw /sandbox/.openclaw/openclaw.json {CREDENTIALS}; chown 0:998 /sandbox
chmod 700 {CREDENTIALS}; chmod 755 /sandbox/.openclaw; chmod 444 /sandbox/.openclaw/openclaw.json; chmod 1775 /sandbox
"""


class HostFiles:
    """What NemoClaw keeps about one sandbox."""

    def __init__(self, gateway, name):
        self.name, self.directory = name, gateway.nemoclaw_dir / "gateways" / str(gateway.port) / "state"
        self.lock = self.directory / "mcp-lifecycle-locks" / f"{hashlib.sha256(name.encode()).hexdigest()}.lock"

    def write(self, path, **record):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"sandboxName": self.name, **record}))

    def shields(self, **record):
        self.write(self.directory / f"shields-{self.name}.json", **record)

    def timer(self, minutes, pid):
        due = (datetime.now(UTC) + timedelta(minutes=minutes)).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        self.shields(shieldsDown=True)
        file = self.directory / f"shields-timer-{self.name}.json"
        self.write(file, pid=pid, snapshotPath="unused", restoreAt=due, processToken="c0" * 16)

    def locks(self):
        return sorted(self.lock.parent.glob(f"{self.lock.name}*"))


@pytest.fixture
def files(gateway, name):
    files = HostFiles(gateway, name)
    yield files
    shutil.rmtree(files.directory, ignore_errors=True)


@pytest.fixture
def dead_pid():
    with subprocess.Popen(["true"]) as process:
        return process.pid


def posture(container):
    return shell(container, f"stat -c '%u:%g %a' /sandbox {CREDENTIALS}").splitlines()


def test_its_lock_is_held_during_a_change_in_nemoclaws_own_format(nemo, sandbox, files, cli, tmp_path):
    cli.on("sandbox stop", f"cp -p {files.lock} {tmp_path}/lock; cat /proc/$PPID/stat > {tmp_path}/stat; exec {REAL}")
    nemo.ok("sandbox", state="stopped")
    owner, stat = json.loads((tmp_path / "lock").read_text()), (tmp_path / "stat").read_text().split()
    assert owner["version"] == 1
    assert owner["sandboxName"] == sandbox.name
    assert owner["pid"] == int(stat[0])
    assert owner["processIdentity"].startswith("linux:")
    assert owner["processIdentity"].endswith(f":{stat[21]}")
    assert owner["pidNamespaceIdentity"] == os.readlink("/proc/self/ns/pid")
    modes = [path.stat().st_mode & 0o777 for path in (files.directory, files.lock.parent, tmp_path / "lock")]
    assert modes == [0o700, 0o700, 0o600]
    assert files.locks() == []


def test_a_repair_waits_for_nemoclaw_and_is_deferred_if_that_takes_too_long(nemo, sandbox, files):
    files.write(files.lock, version=1, pid=os.getpid(), token="theirs")
    deferred = only(nemo.ok("sandbox_recover", timeout=1))
    assert deferred["outcome"] == "deferred"
    assert deferred["actions"] == []
    assert files.locks() == [files.lock]
    threading.Timer(2, files.lock.unlink).start()
    assert nemo.ok("sandbox_recover").verbs == ["start-forward"]
    files.write(files.lock, version=1, pid=os.getpid(), token="theirs")
    assert only(nemo.ok("sandbox_recover"))["outcome"] == "healthy"


@pytest.mark.parametrize("gate", ["deadline", "reaper"])
def test_a_closed_gate_blocks_changes(nemo, sandbox, files, gate):
    files.write(files.lock.with_suffix(f".lock.{gate}"), version=1, pid=os.getpid(), token="theirs")
    assert not nemo.fails("sandbox-busy", "sandbox", state="stopped", timeout=1)["changed"]


def kill_a_run(nemo, cli):
    cli.on("sandbox stop", KILL_CALLER)
    nemo.fails("transaction-abandoned", "sandbox", state="restarted")


def test_the_lock_of_a_killed_run_is_taken_back(nemo, running, files, cli):
    kill_a_run(nemo, cli)
    assert files.locks() == [files.lock]
    assert nemo.ok("sandbox_recover", health=AT_ONCE).verbs[0] == "settle"
    assert files.locks() == []


@pytest.mark.august
def test_a_lock_that_died_under_a_shields_timer_is_left_for_a_person(nemo, running, files, cli):
    files.timer(minutes=5, pid=os.getpid())
    kill_a_run(nemo, cli)
    assert json.loads(files.lock.read_text())["shieldsTakeoverToken"] == "c0" * 16
    assert nemo.fails("nemoclaw-contained", "sandbox_recover")["error"]["commands"] == [f"rm -- {files.lock}"]


def test_containment_is_reported_with_its_remedy_and_a_backup_still_works(nemo, sandbox, files, dead_pid):
    containment = files.lock.with_suffix(".lock.containment")
    for path in (files.lock, containment):
        files.write(path, version=1, pid=dead_pid, token="theirs")
    described = only(nemo.ok("sandbox_info"))
    assert layer(described, "nemoclaw")["status"] == "failed"
    assert described["plan"] == []
    result = nemo.fails("nemoclaw-contained", "sandbox_recover")
    assert result["changed"] is False
    assert result["error"]["commands"][-1] == f"rm -- {containment}"
    assert nemo.ok("sandbox_backup")["changed"]
    subprocess.run(["sh", "-ec", "\n".join(result["error"]["commands"])], check=True)
    assert nemo.ok("sandbox_recover").verbs == ["start-forward"]


@pytest.mark.august
def test_a_change_that_nemoclaw_has_not_finished_is_not_disturbed(nemo, sandbox, files):
    files.write(
        record := files.directory / f"runtime-provider-lifecycle/{'a' * 64}/prepared.json", action="state-mutation"
    )
    result = nemo.fails("nemoclaw-contained", "sandbox", state="stopped")
    assert result["changed"] is False
    assert result["error"]["reason"] == "unfinished-state-mutation"
    files.write(record.with_name("provider-release-finalized.json"))
    assert nemo.ok("sandbox", state="stopped")["changed"]


@pytest.mark.august
def test_no_transaction_begins_while_a_shields_timer_runs(error_heals, nemo, sandbox, files):
    files.timer(minutes=5, pid=os.getpid())
    deferred = only(nemo.ok("sandbox_recover"))
    assert deferred["outcome"] == "deferred"
    assert deferred["error"]["code"] == "shields-timer-running"
    assert deferred["actions"] == []
    assert not nemo.fails("shields-timer-running", "sandbox_recreate", container_id=deferred["container_id"])["changed"]


@pytest.mark.parametrize("marker_is_left", [True, False])
@pytest.mark.august
def test_an_expired_auto_restore_fails_before_any_forward(nemo, sandbox, files, dead_pid, marker_is_left):
    sandbox.start_agent_beside()
    if marker_is_left:
        files.timer(minutes=-1, pid=dead_pid)
    else:
        files.shields(shieldsDown=True, shieldsDownAt="2026-08-21T10:15:30.123Z", shieldsDownTimeout=300)
    result = nemo.fails("shields-auto-restore-required", "sandbox")
    assert result["error"]["hint"] == f"Run `nemoclaw {sandbox.name} shields up`, then start it again."
    assert result["changed"] is False
    assert not is_listening(sandbox.port)
    assert steps.phase(sandbox) == "Ready"


@pytest.mark.august
def test_a_locked_sandbox_gets_its_startup_access_before_it_starts(error_heals, nemo, running, files):
    shell(container := running.containers()[0], SEAL)
    files.shields(shieldsDown=False)
    steps.stop(running)
    expected = ["restore-shields-access", "start", "start-forward"]
    assert nemo.ok("sandbox", check=True).verbs == nemo.ok("sandbox", health=AT_ONCE).verbs == expected
    assert posture(container) == ["0:998 1775", "0:998 710"]
    assert shell(container, f"cat {CREDENTIALS}/key") == "key"
    assert not nemo.ok("sandbox")["changed"]


@pytest.mark.august
def test_a_locked_sandbox_in_an_unknown_posture_is_started_but_not_opened_up(error_heals, nemo, running, files):
    shell(container := running.containers()[0], f"{SEAL} chmod 777 {CREDENTIALS}")
    files.shields(shieldsDown=False)
    steps.stop(running)
    assert nemo.fails("shields-access-failed", "sandbox").verbs == ["start"]
    assert posture(container)[1] == "0:0 777"


@pytest.mark.august
def test_a_locked_sandbox_stays_locked_through_a_recreate(error_heals, nemo, sandbox, files):
    shell(old := sandbox.containers()[0], f"{SEAL} chown 0:998 {CREDENTIALS}; chmod 710 {CREDENTIALS}")
    files.shields(shieldsDown=False)
    locked = tree(old, "/sandbox")
    steps.stop(sandbox)

    assert "commit" in nemo.ok("sandbox", allow_recreate=True, health=AT_ONCE).verbs

    (new,) = sandbox.containers()
    assert new != old
    assert tree(new, "/sandbox") == locked
    assert layer(only(nemo.ok("sandbox_info")), "shields")["evidence"] == {"posture": "locked"}


@pytest.mark.august
def test_a_locked_sandbox_whose_start_would_break_the_lock_is_kept_up_or_recreated(final_gateway, new_sandbox, store):
    sandbox = new_sandbox(final_gateway, started=True)
    shell(old := sandbox.containers()[0], f"{SEAL} chown 0:998 {CREDENTIALS}; chmod 710 {CREDENTIALS}")
    HostFiles(final_gateway, sandbox.name).shields(shieldsDown=False)
    nemo, locked = for_gateway(final_gateway, store), tree(old, "/sandbox")
    nemo.options.update(name=sandbox.name, health=AT_ONCE)
    for state in ("stopped", "restarted"):
        assert not nemo.fails("shields-access-failed", "sandbox", state=state)["changed"]
    steps.stop(sandbox)
    assert not nemo.fails("shields-access-failed", "sandbox")["changed"]

    assert "commit" in nemo.ok("sandbox", allow_recreate=True, allow_rebuild=True).verbs

    assert tree(sandbox.containers()[0], "/sandbox") == locked
    assert is_listening(sandbox.port)


def test_records_of_shields_mean_nothing_once_nemoclaw_has_retired_them(nemo, running, files, gateway, dead_pid):
    gateway.update_row(running.name, nemoclawVersion=None)
    files.timer(minutes=-1, pid=dead_pid)
    install_nemoclaw(gateway.nemoclaw_dir, {".version": "0.0.119"})
    nemo.fails("shields-auto-restore-required", "sandbox")

    install_nemoclaw(gateway.nemoclaw_dir, {".version": "0.0.120"})
    for gate in ("", ".reaper", ".deadline"):
        files.write(files.lock.with_suffix(f".lock{gate}"), **owner(pid=dead_pid), shieldsTakeoverToken="c0" * 16)
    assert nemo.ok("sandbox").verbs == ["start-forward"]
    files.shields(shieldsDown=False)
    described = only(nemo.ok("sandbox_info"))
    assert described["healthy"] is True
    assert described["findings"] == []
    assert "shields" not in [found["name"] for found in described["layers"]]


@pytest.mark.august
def test_a_sandbox_that_was_locked_before_the_upgrade_stays_able_to_boot(final_gateway, new_sandbox, store, tmp_path):
    sandbox = new_sandbox(final_gateway, started=True, row={"nemoclawVersion": "0.0.113"})
    shell(sandbox.containers()[0], SEAL)
    HostFiles(final_gateway, sandbox.name).shields(shieldsDown=False)
    shutil.copytree(final_gateway.nemoclaw_dir, upgraded := tmp_path / "upgraded")
    install_nemoclaw(upgraded, {".version": "0.0.145"})
    result = for_gateway(final_gateway, store).fails(
        "shields-access-failed", "sandbox", name=sandbox.name, state="stopped", nemoclaw_dir=upgraded
    )
    assert f"`nemoclaw {sandbox.name} rebuild`" in result["error"]["hint"]


def owner(**fields):
    """Describe this process as NemoClaw does in a lock."""
    machine_ids = (file.read_text().strip() for file in map(Path, MACHINE_IDS) if file.exists())
    host, namespace = next(filter(None, machine_ids), socket.gethostname()), os.readlink("/proc/self/ns/pid")
    record = {"version": 1, "pid": os.getpid(), "token": "theirs"}
    return {**record, "hostIdentity": f"linux:{host}", "pidNamespaceIdentity": namespace, **fields}


def test_a_lock_from_an_earlier_boot_of_this_machine_is_taken_back(nemo, running, files):
    this_boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    earlier = owner(pidNamespaceIdentity="pid:[1]", processIdentity=f"linux:{uuid.uuid4()}:7")
    for doubt in (
        {"processIdentity": f"linux:{this_boot}:7"},
        {"processIdentity": "linux:unknown-boot:7"},
        {"hostIdentity": "linux:another"},
    ):
        files.write(files.lock, **{**earlier, **doubt})
        assert only(nemo.ok("sandbox_recover", timeout=1))["outcome"] == "deferred"
    for outcome in ("repaired", "healthy"):
        files.write(files.lock, **earlier)
        assert only(nemo.ok("sandbox_recover"))["outcome"] == outcome
        assert files.locks() == []


def test_a_sandbox_whose_create_is_unfinished_is_left_to_nemoclaw(nemo, running, gateway):
    gateway.update_row(running.name, pendingCreateIdentity={"schemaVersion": 1, "state": "verified-create"})
    result = nemo.fails("registry-invalid", "sandbox_recover")
    assert result["changed"] is False
    assert "nemoclaw onboard --resume" in result["error"]["hint"]
    assert nemo.ok("sandbox_backup")["changed"]


def test_a_start_after_nemoclaws_stop_says_that_the_registry_is_behind(nemo, running, gateway):
    steps.stop(running)
    gateway.update_row(running.name, stopped=True)
    assert only(nemo.ok("sandbox_recover"))["outcome"] == "stopped"
    assert f"nemoclaw {running.name} start`" in nemo.ok("sandbox", health=AT_ONCE).warned
    assert nemo.ok("sandbox_recover").warned == "[]"
