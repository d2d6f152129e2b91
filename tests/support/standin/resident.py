"""Answer the stand-in CLI's queries from a process that has done the imports, which are most of their cost.

The command is a file for both bash and Python. Bash passes a query on to a fork of the resident process, if that has
the same user and namespaces. For anything else it starts Python, as the command would be without this module.
"""

import importlib
import io
import os
import select
import signal
import socket
import sys

_VARIABLES = ("HOME", "XDG_CONFIG_HOME", "OPENSHELL_GATEWAY")
_PREAMBLE = r'''#!/bin/bash
""":"
case " $* " in
  *" -- "*) ;;
  *" list "* | *" get "* | *" status "* | *" --version "*)
    if [[ $EUID = {uid} && /proc/self/ns/net -ef /proc/{pid}/ns/net && /proc/self/ns/mnt -ef /proc/{pid}/ns/mnt ]]; then
      read -r password </proc/{pid}/fd/{password}
      exec 3<>/dev/tcp/127.0.0.1/{port}
      printf -v request '%s\1' "$password" {module} "$HOME" "$XDG_CONFIG_HOME" "$OPENSHELL_GATEWAY" "$0" "$@"
      printf '%s\2' "$request" >&3
      read -r -u3 status first second && LC_ALL=C read -r -u3 -N "$first" out && LC_ALL=C read -r -u3 -N "$second" err
      printf %s "$out"; printf %s "$err" >&2
      exit "${{status:-70}}"
    fi
esac
# Another user's copy of this file may be unable to reach the link.
[[ -x {named_python} ]] && exec -a {python} {named_python} -SI "$0" "$@"
exec {python} -SI "$0" "$@"
"""
'''
_started = []


def preamble(module, python, named_python):
    """Return the first lines of a command. `named_python` is a link that gives the process the command's name."""
    import atexit
    import subprocess
    import tempfile

    if not _started or _started[-1][0].poll() is not None:
        # Any user can reach the port, and only this one can read the password.
        with socket.create_server(("127.0.0.1", 0)) as listener, tempfile.TemporaryFile("w+") as password:
            print(os.urandom(16).hex(), file=password, flush=True)
            tests = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
            files = listener.fileno(), password.fileno()
            code = f"import sys; sys.path.append({tests!r}); import {__name__} as it; it.serve{files}"
            process = subprocess.Popen([python, "-SI", "-c", code], stdin=subprocess.PIPE, pass_fds=files)
            atexit.register(process.communicate)
            _started.append((process, {"port": listener.getsockname()[1], "password": password.fileno()}))
    process, address = _started[-1]
    where = {"uid": os.geteuid(), "pid": process.pid, **address}
    return _PREAMBLE.format(module=module, python=python, named_python=named_python, **where)


def serve(descriptor, password_file):
    """Fork for each query, until stdin ends."""
    programs = {name: importlib.import_module(f"support.standin.{name}") for name in ("cli", "two_containers.cli")}
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listener = socket.socket(fileno=descriptor)
    while sys.stdin not in select.select([sys.stdin, listener], [], [])[0]:
        with listener.accept()[0] as caller:
            if os.fork() == 0:
                try:
                    signal.alarm(900)
                    _answer(caller, programs, os.pread(password_file, 32, 0).decode())
                finally:
                    os._exit(0)


def _answer(caller, programs, password):
    request = b""
    while not request.endswith(b"\2") and (block := caller.recv(1 << 16)):
        request += block
    given, module, *words = os.fsdecode(request).split("\1")[:-1]
    if given != password:
        return
    os.environ.update(zip(_VARIABLES, words))
    sys.argv = words[len(_VARIABLES) :]
    sys.stdout, sys.stderr = streams = [io.TextIOWrapper(io.BytesIO()) for _ in range(2)]
    status = programs[module].main(sys.argv[1:]) or 0
    out, err = (stream.detach().getvalue() for stream in streams)
    caller.sendall(b"%d %d %d\n%s%s" % (status, len(out), len(err), out, err))
