"""The stand-in `openshell` command. It avoids argparse and pathlib, since tests start it thousands of times."""

import json
import os
import sys

from support.standin import forwards, inventory, service, wire
from support.standin.display import TICK, error_report
from support.standin.wire import Failure, UsageError

_ALIASES = {"-g": "--gateway", "-o": "--output", "-n": "--name", "-d": "--background", "-V": "--version"}
_CREATE_SWITCHES = {"--detach", "--tty", "--no-tty", "--no-auto-providers", "--no-credential-warnings"}
CREATE_OPTIONS = {"--name", "--from", "--policy", "--provider", "--label", "--env", "--cpu", "--memory"}
CREATE_OPTIONS |= {"--gpu", "--driver-config-json", *_CREATE_SWITCHES}
_SWITCHES = {"--background", "--version", "--policy-only", "--base", "--full", "--json", "--names", "--global", "--yes"}
_SWITCHES |= {*_CREATE_SWITCHES, "--no-login-shell"}
_REPEATABLE = {"--provider", "--label", "--env", "--credential", "--env-from", "--annotation"}
_GLOBAL = {"--gateway", "--gateway-endpoint", "--workspace"}


class Invocation:
    def __init__(self, program, arguments):
        self.program = program
        self.home = os.path.dirname(os.path.dirname(os.path.realpath(program)))
        self.config = os.path.join(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "openshell")
        self.words, self.options, self.remote_command = _parse(arguments)
        self.gateway = self.options.get("--gateway") or os.environ.get("OPENSHELL_GATEWAY")
        self.workspace = self.options.get("--workspace", "default")

    @property
    def port(self):
        if endpoint := self.options.get("--gateway-endpoint"):
            return int(endpoint.rpartition(":")[2])
        if not self.gateway:
            raise Failure("No active gateway.\nSet one with: openshell gateway select <name>")
        try:
            with open(os.path.join(self.config, "gateways", self.gateway, "metadata.json")) as file:
                return json.load(file)["gateway_port"]
        except OSError:
            raise Failure(
                f"Unknown gateway '{self.gateway}'.\n"
                f"Register it first: openshell gateway add <endpoint> --name {self.gateway}\n"
                "Or list available gateways: openshell gateway select"
            ) from None

    def ask(self, call, **arguments):
        return wire.ask(self.port, call, workspace=self.workspace, **arguments)

    def require(self, option):
        if option not in self.options:
            raise UsageError(f"the stand-in needs {option} here")
        return self.options[option]

    def number(self, option):
        if not self.require(option).isdigit():
            raise UsageError(f"invalid value '{self.options[option]}' for '{option}'")
        return int(self.options[option])

    def pairs(self, option):
        for item in self.options.get(option, ()):
            if "=" not in item:
                raise Failure(f"{option} expects KEY=VALUE, got '{item}'")
        return dict(item.split("=", 1) for item in self.options.get(option, ()))

    def print_json(self, value):
        if self.require("--output") != "json":
            raise UsageError("the stand-in prints only JSON")
        print(json.dumps(value, indent=2, sort_keys=True))


def _parse(arguments):
    words, options = [], {}
    remaining = list(arguments)
    while remaining and (argument := remaining.pop(0)) != "--":
        option, equals, value = argument.partition("=")
        option = _ALIASES.get(option, option)
        if not option.startswith("-"):
            words.append(argument)
            continue
        if not equals and option not in _SWITCHES and remaining and not remaining[0].startswith("-"):
            value = remaining.pop(0)
        if option in _REPEATABLE:
            options.setdefault(option, []).append(value)
        else:
            options[option] = value
    return words, options, remaining


def _status(cli):
    try:
        port = cli.port
    except Failure:
        cli.print_json({"status": "not_configured"})
        return
    try:
        version = wire.ask(port, "health")["version"]
    except Failure:
        raise Failure("client error (Connect)", "tcp connect error", "Connection refused (os error 111)") from None
    report = {
        "authentication": {"mode": "gateway", "status": "not_required"},
        "gateway": cli.gateway,
        "server": f"http://127.0.0.1:{port}",
        "status": "connected",
        "version": version,
    }
    cli.print_json(report)


def _list(cli):
    limit, offset = int(cli.options.get("--limit", 100)), int(cli.options.get("--offset", 0))
    cli.print_json(cli.ask("list", limit=limit, offset=offset)["rows"])


def lifecycle_seconds():
    text = os.environ.get("OPENSHELL_LIFECYCLE_TIMEOUT", "")
    return int(text) if text.isdigit() else 300


def _stop(cli, name):
    forwards.stop_all(cli, name)
    cli.ask("stop", name=name, seconds=lifecycle_seconds())
    print(f"{TICK} Stopped sandbox {name}")


def _start(cli, name):
    cli.ask("start", name=name, seconds=lifecycle_seconds())
    print(f"{TICK} Started sandbox {name}")


def run_inside(cli, **more):
    seconds = cli.options.get("--timeout", "0")
    if not seconds.isdigit() or not cli.remote_command:
        raise UsageError("exec takes a command and a timeout in whole seconds")
    request = {"name": cli.require("--name"), "command": cli.remote_command, "seconds": int(seconds)}
    # The real one also reads to the end first, so a caller that leaves its input open hangs.
    stdin = "" if sys.stdin.isatty() else sys.stdin.buffer.read().decode("latin-1")
    replies = wire.send(cli.port, "exec", workspace=cli.workspace, stdin=stdin, **request, **more).makefile("rb")
    while "status" not in (reply := wire.receive(replies)):
        stream = (sys.stdout if reply["descriptor"] == 1 else sys.stderr).buffer
        stream.write(reply["data"].encode("latin-1"))
        stream.flush()
    return reply["status"]


def _gateways(cli):
    directory = os.path.join(cli.config, "gateways")
    rows = []
    for name in sorted(os.listdir(directory)) if os.path.isdir(directory) else ():
        with open(os.path.join(directory, name, "metadata.json")) as file:
            metadata = json.load(file)
        row = {"name": name, "endpoint": metadata["gateway_endpoint"], "auth": metadata["auth_mode"], "type": "local"}
        row.update(source="user", active=name == cli.gateway, is_remote=False, remote_host=None, resolved_host=None)
        rows.append(row)
    cli.print_json(rows)


def _forward(cli, spec, name):
    cli.require("--background")
    forwards.start(cli, spec, name)


# The words of each command: its function, how many operands it can take, and its options.
COMMANDS = {
    ("status",): (_status, {0}, {"--output"}),
    ("sandbox", "list"): (_list, {0}, {"--output", "--limit", "--offset"}),
    ("gateway", "list"): (_gateways, {0}, {"--output"}),
    ("sandbox", "create"): (inventory.create, {0}, CREATE_OPTIONS),
    ("sandbox", "delete"): (inventory.delete, {1}, set()),
    ("sandbox", "get"): (inventory.get, {1}, {"--output", "--policy-only"}),
    ("sandbox", "provider", "list"): (inventory.attached_providers, {1}, set()),
    ("policy", "get"): (inventory.policy, {1}, {"--output", "--base", "--full"}),
    ("provider", "create"): (inventory.create_provider, {0}, {"--name", "--type", "--credential"}),
    ("provider", "delete"): (inventory.delete_provider, {1}, set()),
    ("provider", "list"): (inventory.providers, {0}, {"--output", "--names"}),
    ("settings", "get"): (inventory.settings, {1}, {"--json"}),
    ("settings", "set"): (inventory.set_setting, {0, 1}, {"--key", "--value", "--global", "--yes"}),
    ("service", "expose"): (inventory.expose, {2, 3}, set()),
    ("service", "list"): (inventory.services, {1}, {"--offset"}),
    ("sandbox", "stop"): (_stop, {1}, set()),
    ("sandbox", "start"): (_start, {1}, set()),
    ("sandbox", "exec"): (run_inside, {0}, {"--name", "--no-tty", "--timeout"}),
    ("forward", "start"): (_forward, {2}, {"--background"}),
    ("forward", "service"): (service.forward, {1}, {"--target-port", "--target-host", "--local"}),
    ("forward", "list"): (forwards.show, {0}, set()),
    ("forward", "stop"): (forwards.stop, {1, 2}, set()),
}


def _dispatch(cli, commands):
    if "--version" in cli.options:
        with open(os.path.join(cli.home, "version")) as file:
            print(f"openshell {file.read()}")
        return 0
    length = 3 if tuple(cli.words[:3]) in commands else 2
    words, operands = tuple(cli.words[:length]), cli.words[length:]
    if words not in commands:
        raise UsageError(f"unrecognized subcommand '{''.join(words[-1:])}'")
    function, counts, options = commands[words]
    if unexpected := cli.options.keys() - options - _GLOBAL:
        raise UsageError(f"unexpected argument '{min(unexpected)}' found")
    if len(operands) not in counts:
        raise UsageError(f"wrong number of arguments for '{' '.join(words)}'")
    return function(cli, *operands)


def main(arguments, commands=COMMANDS):
    sys.stdout.reconfigure(encoding="utf-8")
    sys.stderr.reconfigure(encoding="utf-8")
    try:
        return _dispatch(Invocation(sys.argv[0], arguments), commands)
    except UsageError as error:
        print(f"error: {error}\n\nFor more information, try '--help'.", file=sys.stderr)
        return 2
    except Failure as failure:
        print(error_report(*failure.args), file=sys.stderr)
        return 1
