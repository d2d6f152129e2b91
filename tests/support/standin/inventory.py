"""The commands of the stand-in CLI that create and delete sandboxes, and read or set what belongs to them."""

import json
import os
import sys

from support.standin import forwards
from support.standin.display import NOTICE, TICK, bold, table
from support.standin.wire import Failure, UsageError


def create(cli):
    has_main_process = os.path.exists(os.path.join(cli.home, "error-is-final"))
    if "--detach" in cli.options and not has_main_process:
        raise UsageError("unexpected argument '--detach' found")
    if not has_main_process and cli.remote_command != ["true"]:
        raise UsageError("the stand-in runs only `true` after creating a keepalive")
    variables = cli.pairs("--env")
    for key in variables:
        if key.startswith("OPENSHELL_"):
            raise Failure(f"--env keys starting with OPENSHELL_ are reserved; got '{key}'")
    name = cli.require("--name")
    skipped = cli.ask(
        "create",
        name=name,
        image=_image(cli.require("--from")),
        command=cli.remote_command or ["/bin/bash", "-l"],
        tty="--tty" in cli.options,
        variables=variables,
        labels=cli.pairs("--label"),
        providers=cli.options.get("--provider", []),
        policy=read_policy(cli.options.get("--policy") or os.environ.get("OPENSHELL_SANDBOX_POLICY")),
        resources={key: cli.options.get(f"--{key}") for key in ("cpu", "memory", "gpu", "driver-config-json")},
    )["value"]
    for provider in skipped:
        print(f"Missing provider: {provider}", file=sys.stderr)
        print(f"{NOTICE} Skipping provider '{provider}' (--no-auto-providers)\n", file=sys.stderr)
    print(f"\n\x1b[1m\x1b[36mCreated sandbox:\x1b[39m\x1b[0m {bold(name)}\n", flush=True)
    seconds = os.environ.get("OPENSHELL_PROVISION_TIMEOUT", "")
    seconds = int(seconds) if seconds.isdigit() else 300
    try:
        cli.ask("await_ready", name=name, seconds=seconds)
    except Failure as failure:
        if failure.args[0].startswith("timed out"):
            raise Failure(f"sandbox provisioning timed out after {seconds}s") from None
        raise Failure(f"sandbox entered error phase while provisioning: {failure.args[0]}") from None


def _image(source):
    if any(mark in source for mark in "/:."):
        return source
    return f"ghcr.io/nvidia/openshell-community/sandboxes/{source}:latest"


def read_policy(path):
    if not path:
        return None
    try:
        with open(path, encoding="utf-8") as file:
            return file.read()
    except OSError as error:
        cause = f"{error.strerror} (os error {error.errno})"
        raise Failure(f"failed to read sandbox policy from {path}", cause) from None


def delete(cli, name):
    forwards.stop_all(cli, name)
    cli.ask("delete", name=name)
    print(f"{TICK} Deleted sandbox {name}")


def get(cli, name):
    if "--policy-only" in cli.options:
        sys.stdout.write(cli.ask("policy_text", name=name)["value"])
    else:
        cli.print_json(cli.ask("describe", name=name)["value"])


def policy(cli, name):
    report = cli.ask("policy", name=name, base="--base" in cli.options)["value"]
    if not cli.options.keys() & {"--base", "--full"}:
        del report["policy"]
    cli.print_json(report)


def attached_providers(cli, name):
    found = cli.ask("attached_providers", name=name)["value"]
    rows = [(each["name"], each["type"], len(each["credential_keys"]), 0) for each in found]
    header = ("NAME", "TYPE", "CREDENTIAL_KEYS", "CONFIG_KEYS")
    print(
        table(header, rows, least=(4, 4, 16), pad_header=False) if rows else f"No providers attached to sandbox {name}."
    )


def create_provider(cli):
    name = cli.require("--name")
    cli.ask("create_provider", name=name, kind=cli.require("--type"), keys=sorted(cli.pairs("--credential")))
    print(f"{TICK} Created provider {name}")


def delete_provider(cli, name):
    deleted = cli.ask("delete_provider", name=name)["value"]
    print(f"{TICK} Deleted provider {name}" if deleted else f"{NOTICE} Provider {name} not found")


def providers(cli):
    rows = cli.ask("providers")["value"]
    if "--names" in cli.options:
        sys.stdout.writelines(f"{row['name']}\n" for row in rows)
    else:
        cli.print_json(rows)


def settings(cli, name):
    cli.require("--json")
    print(json.dumps(cli.ask("settings", name=name)["value"], indent=2, sort_keys=True))


def set_setting(cli, name=None):
    if not name:
        cli.require("--global")
        cli.require("--yes")
    key, value = cli.require("--key"), cli.require("--value")
    revision = cli.ask("set_setting", name=name, key=key, value=value)["value"]
    change = f"sandbox setting {key}={value} for {name}" if name else f"global setting {key}={value}"
    print(f"{TICK} Set {change} (revision {revision})")


def expose(cli, name, port, service=""):
    cli.ask("expose", name=name, service=service, port=int(port))
    which = f"service {bold(service)} on " if service else ""
    print(f"{TICK} Exposed {which}sandbox {bold(name)} -> 127.0.0.1:{port}")
    print(f"  URL: \x1b[36m{_url(cli, name, service)}\x1b[39m")


def _url(cli, name, service):
    return f"http://{'--'.join(filter(None, (cli.workspace, name, service)))}.openshell.localhost:{cli.port}/"


def services(cli, name):
    ports = cli.ask("services", name=name)["value"]
    rows = [(name, service or "-", f"127.0.0.1:{port}", _url(cli, name, service)) for service, port in ports.items()]
    rows = rows[int(cli.options.get("--offset", 0)) :][:100]
    print(table(("SANDBOX", "SERVICE", "TARGET", "URL"), rows) if rows else f"No services exposed for sandbox {name}.")
