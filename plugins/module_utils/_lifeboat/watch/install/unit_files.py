"""Generate the text of the units, and of the script that they run."""

from __future__ import annotations

import shlex

from ...monitoring import backup_status
from ...openshell.service import UNITS as GATEWAY_UNITS
from ..exit_statuses import BUSY, CRASHED
from ..settings import WatchSettings
from ..watch_paths import WatchPaths

SHUTDOWN, BOOT = "lifeboat-shutdown.service", "lifeboat-boot.service"
HEAL, TIMER, FORWARDS = "lifeboat-heal.service", "lifeboat-heal.timer", "lifeboat-forwards.service"
USER_UNITS = (TIMER, HEAL, BOOT, FORWARDS, SHUTDOWN)
BACKUP, BACKUP_TIMER = backup_status.SERVICE, backup_status.TIMER
TIMERS_TARGET = "timers.target"
USER_WANTED_BY = "default.target"
SYSTEM_WANTED_BY = ("multi-user.target", "docker.service")
_HEADER = "# Written by a role of lifeboat.recovery, which overwrites it."
_ENGINES = "docker.service containerd.service podman.service snap.docker.dockerd.service"
# The next repair finishes an interrupted one, so a shutdown does not have to wait for it.
_STOP_TIMEOUT_SECONDS = 10
# Whatever could start a sandbox, or hold its lock, ends before the shutdown unit stops them.
_STOPS_BEFORE_SHUTDOWN = f"PartOf={SHUTDOWN}\nAfter={SHUTDOWN}"


def _quoted_argument(text: str) -> str:
    """Quote one argument of a unit's command so that systemd expands nothing in it."""
    escaped = "".join(f"\\x{ord(char):02x}" if char in "\\\"'\x7f" or char < " " else char for char in text)
    return '"' + escaped.replace("%", "%%").replace("$", "$$") + '"'


def launcher(paths: WatchPaths, python: str) -> str:
    """Return the shell script that runs the program, and falls back to the last good one if it crashes."""
    python, program, proven = (shlex.quote(str(path)) for path in (python, paths.program, paths.proven_program))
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


def user_units(paths: WatchPaths, settings: WatchSettings) -> dict[str, str]:
    """Return the text of each of the watch's user units, by name."""
    run = f"/bin/sh {_quoted_argument(str(paths.launcher))}"
    oneshot = f"Type=oneshot\nSuccessExitStatus={BUSY} SIGTERM\nTimeoutStopSec={_STOP_TIMEOUT_SECONDS}"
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
{_STOPS_BEFORE_SHUTDOWN}

[Service]
{oneshot}
ExecStart={run} boot
""",
        HEAL: f"""{_HEADER}
[Unit]
Description=Take up a new commit, and heal sandboxes
{_STOPS_BEFORE_SHUTDOWN} {BOOT}

[Service]
{oneshot}
ExecStart={run} heal
""",
        TIMER: f"""{_HEADER}
[Unit]
Description=Heal sandboxes at intervals
# By default a timer comes before timers.target, and so before the unit that it has to follow.
DefaultDependencies=no
Conflicts=shutdown.target
Before=shutdown.target
{_STOPS_BEFORE_SHUTDOWN}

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
{_STOPS_BEFORE_SHUTDOWN}

[Service]
ExecStart={run} forwards
Restart=always
RestartSec=10
TimeoutStopSec={_STOP_TIMEOUT_SECONDS}
""",
    }


def backup_units(paths: WatchPaths, schedule: str, jitter: int) -> dict[str, str]:
    """Return the text of the backup service and its timer, by name."""
    return {
        BACKUP: f"""{_HEADER}
[Unit]
Description=Back up sandboxes
{_STOPS_BEFORE_SHUTDOWN} {BOOT}

[Service]
Type=oneshot
SuccessExitStatus={BUSY}
TimeoutStopSec={_STOP_TIMEOUT_SECONDS}
Nice=10
ExecStart=/bin/sh {_quoted_argument(str(paths.launcher))} backup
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
    """Return the text of the system unit that stops a user's shutdown unit before the engine stops.

    A user's unit cannot itself be ordered against the system's engine.
    """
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
# A Docker that has crashed is waiting for this unit before it starts again, and could stop no sandbox.
ExecStop=-sh -c 'systemctl is-active docker.service | grep -qx activating || exec systemctl --user stop {SHUTDOWN}'
TimeoutStopSec={stop_seconds + 3 * _STOP_TIMEOUT_SECONDS}

[Install]
WantedBy={" ".join(SYSTEM_WANTED_BY)}
"""
