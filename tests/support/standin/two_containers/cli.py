"""The stand-in `openshell` command of 0.1: the commands that differ from 0.0's."""

import os

from support.standin import cli as base
from support.standin import forwards, inventory
from support.standin.wire import Failure, UsageError

# Far below the real 100, so that every caller meets a second page.
_PAGE_SIZE = 2


def _print_page(cli, key, items):
    start = int(cli.options.get("--page-token", "page-0").removeprefix("page-"))
    token = f"page-{start + _PAGE_SIZE}" if len(items) > start + _PAGE_SIZE else ""
    cli.print_json({key: items[start : start + _PAGE_SIZE], "next_page_token": token})


def _create(cli):
    variables = cli.pairs("--env")
    for key, carrier in cli.pairs("--env-from").items():
        if carrier not in os.environ:
            raise Failure(f"--env-from source environment variable '{carrier}' is not set or is not valid Unicode")
        variables[key] = os.environ[carrier]
    if cli.remote_command and "--detach" not in cli.options:
        raise UsageError("the stand-in attaches to no command")
    cli.ask(
        "create",
        name=cli.require("--name"),
        image=cli.require("--from"),
        command=cli.remote_command,
        tty="--tty" in cli.options or not cli.remote_command,
        variables=variables,
        labels=cli.pairs("--label"),
        annotations=cli.pairs("--annotation"),
        restart_policy=cli.options.get("--restart-policy", "never"),
        providers=cli.options.get("--provider", []),
        policy=inventory.read_policy(cli.options.get("--policy")),
        resources={key: cli.options.get(f"--{key}") for key in ("cpu", "memory", "gpu", "driver-config-json")},
    )


def _services(cli, name):
    found = cli.ask("services", name=name)["value"]
    place = {"workspace": cli.workspace, "sandbox": name}
    rows = [
        {**place, "service": key, "target_port": port, "authorization_mode": mode}
        for key, (port, mode) in found.items()
    ]
    _print_page(cli, "services", rows)


def _expose(cli, name, port, service=""):
    if (mode := cli.options.get("--authorization-mode", "strip")) not in ("strip", "bearer-passthrough"):
        raise UsageError(f"invalid value '{mode}' for '--authorization-mode'")
    cli.ask("expose", name=name, service=service, port=int(port), mode=mode)


def _forwards(cli):
    rows = [
        {"workspace": cli.workspace, "sandbox": each.name, "bind_address": each.bind, "port": each.port}
        | {"pid": each.pid, "alive": each.is_alive()}
        for each in forwards.tracked(cli)
    ]
    cli.print_json(rows)


def _resume(cli, name):
    cli.ask("resume", name=name)


_PAGED = {"--output", "--page-token"}
_COMMANDS = {
    **base.COMMANDS,
    ("sandbox", "list"): (lambda cli: _print_page(cli, "sandboxes", cli.ask("list")["rows"]), {0}, _PAGED),
    ("sandbox", "create"): (_create, {0}, {*base.CREATE_OPTIONS, "--env-from", "--annotation", "--restart-policy"}),
    ("sandbox", "resume"): (_resume, {1}, set()),
    ("sandbox", "exec"): (
        lambda cli: base.run_inside(cli, is_login="--no-login-shell" not in cli.options),
        {0},
        {"--name", "--no-tty", "--timeout", "--no-login-shell"},
    ),
    ("sandbox", "provider", "list"): (
        lambda cli, name: _print_page(cli, "providers", cli.ask("attached_providers", name=name)["value"]),
        {1},
        _PAGED,
    ),
    ("service", "list"): (_services, {1}, _PAGED),
    ("service", "expose"): (_expose, {2, 3}, {"--authorization-mode"}),
    ("forward", "list"): (_forwards, {0}, {"--output"}),
}


def main(arguments):
    return base.main(arguments, _COMMANDS)
