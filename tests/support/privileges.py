"""Run each test as an ordinary user who may use the engine, unless it is marked `needs_root`.

As a program it takes pytest's arguments. Started by root, it runs pytest twice: once as root, and once as a user made
for the occasion. With --side-by-side first, both run at once, and root has two workers.

PYTEST_DONT_REWRITE
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

_FIXTURES_THAT_NEED_ROOT = {"account"}
# Root has less than a third of the work.
_ROOTS_WORKERS = 2
# Takes the checkout, a directory above it that the user cannot enter, and a command.
_SHOW_CHECKOUT = """
exec 3<"$0"; mount -t tmpfs -o mode=755 none "$1"; shift
mkdir -p "$0"; mount --no-canonicalize --rbind /proc/self/fd/3 "$0"; cd "$0"; exec "$@" 3<&-
"""


def pytest_addoption(parser):
    parser.addoption("--only", choices=["root", "user"], help="run only the tests that need root, or only the others")


def pytest_configure(config):
    config.addinivalue_line(
        "markers",
        "needs_root(or_a_login=False): it mounts, or makes users, devices, namespaces or an engine. "
        "With `or_a_login`, a logged-in user's systemd manager and subordinate IDs do as well",
    )


def needs_root(item):
    return bool(item.get_closest_marker("needs_root") or _FIXTURES_THAT_NEED_ROOT.intersection(item.fixturenames))


def belongs_to_this_run(item):
    return item.config.option.only in (None, "root" if needs_root(item) else "user")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    mark = item.get_closest_marker("needs_root")
    if needs_root(item) and os.geteuid() != 0 and not (mark and mark.kwargs.get("or_a_login")):
        pytest.skip("needs root")


def require_root(for_what):
    """Fail and do not skip, since no run as root would make up for a test that lacks the mark."""
    assert os.geteuid() == 0, f"{for_what} needs root, so mark the test with needs_root"


def _command_as(user, engines_group):
    """Return the start of a command that runs as the user, and can read the checkout."""
    checkout = Path.cwd()
    become = ["setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", f"--groups={engines_group}"]
    closed = [directory for directory in checkout.parents if not directory.stat().st_mode & 0o001]
    return ["unshare", "--mount", "sh", "-ec", _SHOW_CHECKOUT, checkout, closed[-1], *become] if closed else become


def _environment_of(user):
    home = Path(user.pw_dir)
    path = [entry for entry in os.get_exec_path() if not entry.startswith(f"{Path.home()}/.")]
    own = {"HOME": home, "USER": user.pw_name, "LOGNAME": user.pw_name, "PATH": os.pathsep.join(path)}
    own.update(ANSIBLE_HOME=home / ".ansible", ANSIBLE_REMOTE_TMP=home / ".ansible/tmp")
    own.update(HYPOTHESIS_STORAGE_DIRECTORY=home / ".hypothesis")
    return {**{name: value for name, value in os.environ.items() if not name.startswith("XDG_")}, **own}


def main(arguments):
    from support.hosts.accounts import engines_socket, new_user

    if is_side_by_side := arguments[:1] == ["--side-by-side"]:
        del arguments[0]
    command = [sys.executable, "-m", "pytest", *arguments]
    if os.geteuid() != 0:
        return subprocess.call(command)
    # The user cannot write bytecode there, and would compile each file at every start.
    subprocess.run([sys.executable, "-m", "compileall", "-q", "plugins", "tests/support"], check=True)
    with tempfile.TemporaryDirectory(prefix="lifeboat-user-", dir="/var/tmp") as directory:
        os.chmod(directory, 0o755)
        with new_user(Path(directory, "home")) as user:
            own = ["--only=user", f"--basetemp={directory}/home/tmp", "-p", "no:cacheprovider"]
            become = _command_as(user, engines_socket().stat().st_gid)
            with subprocess.Popen([*become, *command, *own], env=_environment_of(user)) as as_user:
                if not is_side_by_side:
                    as_user.wait()
                workers = [f"--numprocesses={_ROOTS_WORKERS}"] if is_side_by_side else []
                statuses = [subprocess.call([*command, "--only=root", *workers]), as_user.wait()]
    return max((status for status in statuses if status != pytest.ExitCode.NO_TESTS_COLLECTED), key=abs, default=5)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
