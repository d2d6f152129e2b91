"""The order in which a real systemd starts and ends the units. A script stands in for their work."""

import sys

import pytest
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.core.call_result import CallResult
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.watch.install import unit_files, user_units
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.watch.install.file_changes import FileChanges
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.watch.settings import WatchSettings
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.watch.watch_paths import WatchPaths
from support.hosts.systemd import user_manager
from support.hosts.watched import verify
from support.waiting import wait_until

pytestmark = pytest.mark.needs_root(or_a_login=True)

GATEWAY = "openshell-gateway.service"
SECONDS = {"lifeboat_watch_interval": 86400, "lifeboat_watch_jitter": 0, "lifeboat_watch_stop_timeout": 120}
# A backup is the real program, around work that never ends and that takes a moment to tidy up.
PROGRAM = """
import os, sys, time

def save_all(settings):
    launcher = os.getppid()
    try:
        print("saving", flush=True)
        time.sleep(600)
    finally:
        time.sleep(1)
        # The launcher's end brings a second SIGTERM, which only sometimes comes late enough to show.
        print("tidied" if os.getppid() == launcher else "orphaned", flush=True)

if sys.argv[1] == "backup":
    sys.path = {path!r}
    from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.watch.run import main, scheduled_backup
    scheduled_backup.save_all = save_all
    sys.exit(main.main(sys.argv))
print(sys.argv[1], flush=True)
time.sleep(600 if sys.argv[1] == "forwards" else 0)
"""


@pytest.fixture
def log(tmp_path):
    (file := tmp_path / "units.log").touch()
    return file


@pytest.fixture
def files(tmp_path, log):
    places, settings = (
        WatchPaths(tmp_path),
        WatchSettings({**SECONDS, "lifeboat_watch_environment": {}}, [], sys.executable, ""),
    )
    places.settings.write_bytes(settings.as_bytes())
    places.launcher.write_text(unit_files.launcher(places, sys.executable))
    places.program.write_text(PROGRAM.format(path=sys.path))
    output = {"lifeboat-.service.d/log.conf": f"[Service]\nStandardOutput=append:{log}\nStandardError=null\n"}
    return {**unit_files.user_units(places, settings), **unit_files.backup_units(places, "daily", 0), **output}


@pytest.fixture
def manager(tmp_path, files):
    with user_manager(tmp_path / "systemd", {"HOME": str(tmp_path)}, files) as made:
        made.systemctl("start", "--job-mode=ignore-requirements", unit_files.SHUTDOWN)
        yield made


@pytest.fixture
def backing_up(manager, log):
    manager.systemctl("start", "--no-block", unit_files.BACKUP)
    wait_until(lambda: "saving" in log.read_text(), "the backup")


@pytest.mark.parametrize("order", ["After=default.target", ""], ids=["as OpenShell's deb", "as its rpm"])
def test_the_gateway_and_the_watch_start_at_boot_and_the_gateway_ends_last(tmp_path, files, log, order):
    service = f"[Service]\nExecStart=sleep infinity\nExecStop=echo gateway\nStandardOutput=append:{log}\n"
    files[GATEWAY] = f"[Unit]\n{order}\n{service}"
    files["default.target.d/enabled.conf"] = f"[Unit]\nWants={GATEWAY} {unit_files.SHUTDOWN}\n"

    with user_manager(tmp_path / "systemd", files=files) as manager:
        wait_until(lambda: not manager.systemctl("list-jobs", "--no-legend"), "the boot")
        states = manager.systemctl(
            "is-active", GATEWAY, unit_files.SHUTDOWN, unit_files.TIMER, unit_files.FORWARDS, check=False
        )
        assert states.split() == ["active"] * 4, manager.log.read_text()
        assert "boot" in log.read_text(), manager.log.read_text()

        manager.systemctl("exit", check=False)

        wait_until(lambda: "gateway" in log.read_text(), "the shutdown")
        assert log.read_text().split()[-2:] == ["stop", "gateway"]


def test_a_backup_that_is_stopped_gets_to_tidy_up(manager, log, backing_up):
    manager.systemctl("stop", unit_files.BACKUP)

    assert log.read_text().split() == ["saving", "tidied"]


def test_a_backup_ends_before_the_sandboxes_are_stopped(manager, log, backing_up):
    manager.systemctl("stop", unit_files.SHUTDOWN)

    assert log.read_text().split() == ["saving", "tidied", "stop"]
    assert manager.systemctl("is-active", unit_files.BACKUP, check=False) == "failed"


def test_removing_the_watch_leaves_a_backup_alone(manager, log, backing_up, monkeypatch):
    monkeypatch.setenv("XDG_RUNTIME_DIR", manager.env["XDG_RUNTIME_DIR"])
    manager.systemctl("start", unit_files.TIMER, unit_files.FORWARDS)

    user_units.remove(FileChanges(CallResult(), "owner"))

    states = manager.systemctl("is-active", unit_files.BACKUP, *unit_files.USER_UNITS, check=False)
    assert states.split() == ["activating", *["inactive"] * 5]
    assert "stop" not in log.read_text()
    verify(manager, manager.units / unit_files.BACKUP, manager.units / unit_files.BACKUP_TIMER)
