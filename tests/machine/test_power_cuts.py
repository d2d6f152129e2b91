"""The power fails at a random moment of the collection's own work, or within ten seconds after it."""

import contextlib
import random
import subprocess
import time

import pytest
from support.machine.image import USER, VOLUMES
from support.machine.site import PATIENT_WATCH, result_of
from support.waiting import wait_until


class Work:
    """One module call on a workload. `allowed` holds the states that it may leave if it is cut short."""

    code = None

    def __init__(self, site, workload):
        self.site, self.workload = site, workload
        self.options = {**workload.options, "container_id": workload.container_id}
        self.before = self.wanted = workload.write()

    def start(self):
        return self.site.start_module(self.module, **self.options)

    def check_done(self, result):
        """Check that what the module has reported is still so."""
        assert self.workload.state() == self.wanted


class Backup(Work):
    module = "sandbox_backup"

    def check_done(self, result):
        super().check_done(result)
        listed = self.site.module("sandbox_backup_info", name=self.workload.name, verify=True)
        assert result["backup"]["id"] in [backup["id"] for backup in listed["backups"]]


class Recreate(Work):
    module = "sandbox_recreate"

    def check_done(self, result):
        super().check_done(result)
        assert self.workload.container_id == result["transaction"]["new_id"] != self.options["container_id"]


class Rollback(Work):
    module, code = "sandbox_recreate", "rolled_back"

    def __init__(self, site, workload):
        super().__init__(site, workload)
        self.options["image"] = workload.broken_image

    def check_done(self, result):
        super().check_done(result)
        assert self.workload.container_id == self.options["container_id"]


class Restore(Work):
    module = "sandbox_restore"

    def __init__(self, site, workload):
        super().__init__(site, workload)
        self.options["backup_id"] = site.module("sandbox_backup", **self.options)["backup"]["id"]
        self.before = workload.write()


class Revive(Work):
    module = "sandbox_recover"

    def __init__(self, site, workload):
        super().__init__(site, workload)
        site.machine.sh(f"docker kill {workload.container_id}")
        wait_until(lambda: workload.phase() == "Error", "the phase Error")


def has_ended_as_meant(work, result):
    if work.code:
        return result.get("transaction", {}).get("state") == work.code
    return not result["failed"]


def rehearse(site, kind, workload):
    """Do the work with no cut, and return how many seconds that takes."""
    work = kind(site, workload)
    began = time.monotonic()
    result = result_of(work.start())
    assert has_ended_as_meant(work, result), result
    return time.monotonic() - began


@pytest.mark.parametrize("kind", [Backup, Recreate, Rollback, Restore, Revive])
def test_a_cut_loses_nothing_and_undoes_nothing_that_was_reported(watched, kind, times, request):
    dice = random.Random(f"{request.config.option.seed} {kind.__name__}")
    workloads = watched.workloads[1:] if kind is Revive else watched.workloads
    seconds = {workload: rehearse(watched, kind, workload) for workload in workloads}
    for number in range(times):
        workload = workloads[number % len(workloads)]
        others = {other: other.write() for other in watched.workloads if other is not workload}
        work = kind(watched, workload)
        process = work.start()
        # The first second is Ansible's own. After the end, the early moments are the dangerous ones.
        if is_during := dice.random() < 0.7:
            delay = dice.uniform(1, seconds[workload])
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(delay)
        else:
            process.wait()
            time.sleep(delay := 10 * dice.random() ** 3)
        watched.machine.cut_power()
        result = result_of(process)
        is_done = has_ended_as_meant(work, result)
        print(f"{workload.name}: cut {delay:.1f} s {'into' if is_during else 'after'} it, reported as done: {is_done}")
        assert is_done or is_during, result
        watched.machine.boot()
        watched.await_recovery()
        assert workload.state() in (work.before, work.wanted), watched.diagnosis()
        assert {other: other.state() for other in others} == others
        if is_done:
            work.check_done(result)
        assert watched.machine.sh("docker ps --all --format '{{.State}}'").split() == ["running"] * 2


def test_the_watch_and_the_backup_timer_outlive_a_cut_right_after_their_installation_or_removal(site):
    def units_after_a_cut():
        site.machine.cut_power()
        site.machine.boot()
        found = site.machine.sh(f"find /etc/systemd /home/{USER}/.config/systemd /var/lib/systemd/linger ! -type d")
        return {path for path in found.split() if "lifeboat" in path or "linger" in path}

    site.machine.sh(f"loginctl disable-linger {USER}; sync")
    site.install_watch()
    installed = units_after_a_cut()
    site.await_recovery()
    assert site.play("watch", **PATIENT_WATCH)["changed"] == 0
    site.play("backup", lifeboat_backup_schedule="daily")
    assert {path.rpartition("/systemd/user/")[2] for path in units_after_a_cut() - installed} == {
        *("lifeboat-backup.service", "lifeboat-backup.timer", "timers.target.wants/lifeboat-backup.timer")
    }
    site.await_recovery()
    site.play("backup", lifeboat_backup_schedule="never")
    site.play("watch", lifeboat_watch_state="absent")
    assert units_after_a_cut() == {f"/var/lib/systemd/linger/{USER}"}


def test_a_cut_does_lose_what_was_not_synced(site):
    """Show that a cut loses data, or the other tests prove nothing. A sync on the host can spoil one try."""

    def loses_it():
        site.machine.sh(f"echo lost | tee /root/unsynced {VOLUMES}/unsynced")
        site.machine.cut_power()
        site.machine.boot()
        return not site.machine.sh(f"cat /root/unsynced {VOLUMES}/unsynced || true; rm -f /root/uns* {VOLUMES}/uns*")

    assert any(loses_it() for _ in range(3))
