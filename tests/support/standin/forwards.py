"""The `forward` commands of the stand-in CLI, and their PID files."""

import contextlib
import os
import signal
import socket
import sys
import time

from support.standin.display import DEAD, NOTICE, RUNNING, TICK
from support.standin.wire import Failure


class Forward:
    def __init__(self, path):
        self.path = path
        self.name, _, port = os.path.basename(path).removesuffix(".pid").rpartition("-")
        self.port = int(port)
        with open(path) as file:
            pid, self.sandbox_id, self.bind, *_ = [*file.read().strip().split("\t"), "", ""]
        self.pid = int(pid)

    def is_alive(self):
        """Return whether the forward runs, by its command line alone; the socket is never tried."""
        try:
            with open(f"/proc/{self.pid}/cmdline") as file:
                command = file.read()
        except OSError:
            return False
        return f"--sandbox-id {self.sandbox_id} " in command and f":{self.port}:127.0.0.1:{self.port}\0" in command

    def end(self):
        """End the forward, and return whether there was a process to end."""
        was_alive = self.is_alive()
        if was_alive:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGTERM)
            deadline = time.monotonic() + 0.2
            while (self.is_alive() or _accepts(self.bind, self.port)) and time.monotonic() < deadline:
                time.sleep(0.01)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self.path)
        return was_alive


def start(cli, spec, name):
    bind, _, port = spec.rpartition(":")
    bind, port = bind or "127.0.0.1", int(port)
    _check_port(cli, bind, port)
    tunnel = cli.ask("open_tunnel", name=name)
    proxy = (
        f"ProxyCommand={cli.program} ssh-proxy --gateway 'http://127.0.0.1:{cli.port}' "
        f"--sandbox-id {tunnel['sandbox_id']} --token {tunnel['token']} --gateway-name {cli.gateway}"
    )
    # A link to Python, so that the process is called ssh.
    ssh = os.path.join(cli.home, "libexec", "ssh")
    command = [ssh, "-SI", os.path.join(cli.home, "libexec", "tunnel"), "-o", proxy, "-N"]
    command += ["-o", "ExitOnForwardFailure=yes", "-L", f"{bind}:{port}:127.0.0.1:{port}", "sandbox"]
    # It keeps our process group and both output streams. Recent OpenSSH lets go of stdout, but never of stderr.
    pid = os.posix_spawn(ssh, command, os.environ, file_actions=[(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)])
    _await_listener(pid, bind, port)
    os.makedirs(_directory(cli), mode=0o700, exist_ok=True)
    with open(os.path.join(_directory(cli), f"{name}-{port}.pid"), "w") as file:
        file.write(f"{pid}\t{tunnel['sandbox_id']}\t{bind}")
    print(f"{TICK} Forwarding port {port} to sandbox {name} in the background", file=sys.stderr)
    print(f"  Access at: http://{'localhost' if bind == '0.0.0.0' else bind}:{port}/", file=sys.stderr)
    print(f"  Stop with: openshell forward stop {port} {name}", file=sys.stderr)


def show(cli):
    forwards = tracked(cli)
    if not forwards:
        print("No active forwards.", file=sys.stderr)
        return
    rows = [("SANDBOX", "BIND", "PORT", "PID", "STATUS")]
    rows += [(each.name, each.bind, each.port, each.pid, RUNNING if each.is_alive() else DEAD) for each in forwards]
    name_width, bind_width = (max(len(row[column]) for row in rows) for column in (0, 1))
    for name, bind, port, pid, status in rows:
        print(f"{name:<{name_width}} {bind:<{bind_width}} {port:<8} {pid:<10} {status}")


def stop(cli, port, name=None):
    found = next((each for each in tracked(cli) if each.port == int(port) and name in (None, each.name)), None)
    if found and found.end():
        _report_stopped(found)
    else:
        where = f" on sandbox {name}" if name else ""
        print(f"{NOTICE} No active forward found for port {port}{where}", file=sys.stderr)


def stop_all(cli, name):
    for forward in tracked(cli):
        if forward.name == name and forward.end():
            _report_stopped(forward)


def _report_stopped(forward):
    print(f"{TICK} Stopped forward of port {forward.port} for sandbox {forward.name}", file=sys.stderr)


def _directory(cli):
    return os.path.join(cli.config, "forwards")


def tracked(cli):
    found = []
    with contextlib.suppress(FileNotFoundError):
        for file in os.listdir(_directory(cli)):
            with contextlib.suppress(OSError, ValueError):
                found.append(Forward(os.path.join(_directory(cli), file)))
    return sorted(found, key=lambda forward: (forward.name, forward.port))


def _check_port(cli, bind, port):
    try:
        socket.create_server((bind, port)).close()
    except OSError:
        for forward in tracked(cli):
            if forward.port == port and forward.is_alive():
                raise Failure(
                    f"Port {port} is already forwarded to sandbox '{forward.name}'.\n"
                    f"Stop it with: openshell forward stop {port} {forward.name}"
                ) from None
        raise Failure(
            f"Port {port} is already in use by another process.\nFind it with: lsof -i :{port} -sTCP:LISTEN"
        ) from None


def _accepts(bind, port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1" if bind in ("", "0.0.0.0") else bind, port)) == 0


def _await_listener(pid, bind, port):
    wrapper = "ssh process started but local forward listener was not reachable"
    deadline = time.monotonic() + 10
    while not _accepts(bind, port):
        if os.waitpid(pid, os.WNOHANG)[0]:
            raise Failure(wrapper, f"ssh exited before local forward listener opened on {bind}:{port}")
        if time.monotonic() > deadline:
            os.kill(pid, signal.SIGKILL)
            raise Failure(wrapper, f"local forward listener did not open on {bind}:{port} within 10000ms")
        time.sleep(0.01)
