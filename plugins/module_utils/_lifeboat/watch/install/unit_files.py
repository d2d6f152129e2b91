"""The text of the units, and of the script that they run."""

from __future__ import annotations

import shlex

from ...openshell.service import UNITS as GATEWAY_UNITS
from ..exit_statuses import BUSY, CRASHED
from ..settings import Settings
from ..watch_paths import WatchPaths

SHUTDOWN, BOOT = "lifeboat-shutdown.service", "lifeboat-boot.service"
HEAL, TIMER, FORWARDS = "lifeboat-heal.service", "lifeboat-heal.timer", "lifeboat-forwards.service"
USER_UNITS = (TIMER, HEAL, BOOT, FORWARDS, SHUTDOWN)
BACKUP, BACKUP_TIMER, TIMERS_TARGET = "lifeboat-backup.service", "lifeboat-backup.timer", "timers.target"
USER_WANTED_BY = "default.target"
SYSTEM_WANTED_BY = ("multi-user.target", "docker.service")
_HEADER = "# Written by a role of lifeboat.recovery, which overwrites it."
_ENGINES = "docker.service containerd.service podman.service snap.docker.dockerd.service"
# A repair that is cut off is settled by the next, so a shutdown need not wait for one.
_GIVE_WAY_SECONDS = 10
# Whatever could start a sandbox, or hold its lock, ends before the shutdown unit stops them.
_GIVES_WAY = f"PartOf={SHUTDOWN}\nAfter={SHUTDOWN}"


def _word(text: str) -> str:
    """One argument of a command, in which systemd expands nothing."""
    escaped = "".join(f"\\x{ord(char):02x}" if char in "\\\"'\x7f" or char < " " else char for char in text)
    return '"' + escaped.replace("%", "%%").replace("$", "$$") + '"'


def launcher(places: WatchPaths, python: str) -> str:
    python, program, proven = (shlex.quote(str(path)) for path in (python, places.program, places.proven_program))
    return f"""#!/bin/sh
{_HEADER}
python={python}
# An upgrade of the system can take it away.
[ -x "$python" ] || python=python3
# Outlast the program: once this shell is gone, systemd sends a second SIGTERM, which cuts its tidying short.
trap 'trap - TERM; kill -TERM $$' TERM
"$python" {program} "$@"
status=$?
[ $status = {CRASHED} ] && [ -e {proven} ] || exit $status
echo 'lifeboat: the program has crashed, so its last good copy runs'
exec "$python" {proven} "$@"
"""


def user_units(places: WatchPaths, settings: Settings) -> dict[str, str]:
    run = f"/bin/sh {_word(str(places.launcher))}"
    one_run = f"Type=oneshot\nSuccessExitStatus={BUSY} SIGTERM\nTimeoutStopSec={_GIVE_WAY_SECONDS}"
    return {
        SHUTDOWN: f"""{_HEADER}
[Unit]
Description=Stop sandboxes through OpenShell before their gateway and engine go down
# By default {USER_WANTED_BY} would wait for this unit, which is a cycle if the gateway follows that target.
DefaultDependencies=no
Requires=basic.target
Conflicts=shutdown.target
Before=shutdown.target
After=basic.target {" ".join([*GATEWAY_UNITS, *settings.gateway_units])} {_ENGINES}
Wants={BOOT} {TIMER} {FORWARDS}

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/true
ExecStop={run} stop
TimeoutStopSec={settings.seconds("stop_timeout")}

[Install]
WantedBy={USER_WANTED_BY}
""",
        BOOT: f"""{_HEADER}
[Unit]
Description=Start the sandboxes that the last shutdown stopped, and heal
{_GIVES_WAY}

[Service]
{one_run}
ExecStart={run} boot
""",
        HEAL: f"""{_HEADER}
[Unit]
Description=Take up a new commit, and heal sandboxes
{_GIVES_WAY} {BOOT}

[Service]
{one_run}
ExecStart={run} heal
""",
        TIMER: f"""{_HEADER}
[Unit]
Description=Heal sandboxes at intervals
# By default a timer comes before timers.target, and so before the unit that it has to follow.
DefaultDependencies=no
Conflicts=shutdown.target
Before=shutdown.target
{_GIVES_WAY}

[Timer]
OnActiveSec={settings.seconds("interval")}
OnUnitInactiveSec={settings.seconds("interval")}
RandomizedDelaySec={settings.seconds("jitter")}
AccuracySec=1
""",
        FORWARDS: f"""{_HEADER}
[Unit]
Description=Restart the forwards of sandboxes
StartLimitIntervalSec=0
{_GIVES_WAY}

[Service]
ExecStart={run} forwards
Restart=always
RestartSec=10
TimeoutStopSec={_GIVE_WAY_SECONDS}
""",
    }


def backup_units(places: WatchPaths, schedule: str, jitter: int) -> dict[str, str]:
    return {
        BACKUP: f"""{_HEADER}
[Unit]
Description=Back up sandboxes
{_GIVES_WAY} {BOOT}

[Service]
Type=oneshot
SuccessExitStatus={BUSY}
TimeoutStopSec={_GIVE_WAY_SECONDS}
Nice=10
ExecStart=/bin/sh {_word(str(places.launcher))} backup
""",
        BACKUP_TIMER: f"""{_HEADER}
[Unit]
Description=Back up sandboxes on a schedule

[Timer]
OnCalendar={schedule}
RandomizedDelaySec={jitter}
AccuracySec=1
# A laptop that was off at the time catches up.
Persistent=true

[Install]
WantedBy={TIMERS_TARGET}
""",
    }


def system_unit_name(uid: int) -> str:
    return f"lifeboat-shutdown-{uid}.service"


def system_unit(uid: int, stop_seconds: int) -> str:
    """A user's unit cannot be ordered against the system's engine, so this one stands in for it there."""
    return f"""{_HEADER}
[Unit]
Description=Stop the sandboxes of user {uid} before the engine goes down
Wants=user@{uid}.service
After=user@{uid}.service {_ENGINES}
PartOf=docker.service

[Service]
Type=oneshot
RemainAfterExit=yes
User={uid}
Environment=XDG_RUNTIME_DIR=/run/user/{uid}
ExecStart=-systemctl --user start --no-block {SHUTDOWN}
ExecStop=-systemctl --user stop {SHUTDOWN}
TimeoutStopSec={stop_seconds + 3 * _GIVE_WAY_SECONDS}

[Install]
WantedBy={" ".join(SYSTEM_WANTED_BY)}
"""
