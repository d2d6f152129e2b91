"""Made-up reports, for the tests of all that is done with one."""

import json
import random
from datetime import datetime, timedelta, timezone

from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.core.errors import Code, Failure
from ansible_collections.lifeboat.recovery.plugins.plugin_utils._report.model import build
from support.collection import CHECKOUT

SCHEMA = json.loads((CHECKOUT / "docs/report.schema.json").read_text())
HOSTILE = '{{ 7*7 }} {% if %} <script>document.title="ran"</script> \x1b[31mred\x1b[0m\n=cmd() \\ \u202e\udc80'
OFFLINE = {"code": "host-offline", "layer": "host", "msg": "Connection timed out", "hint": "Run again when it is back."}
HALTED = {"code": "rollout-halted", "layer": "host", "msg": "the rollout halted first", "hint": "Run again."}
LAYERS = ("engine", "gateway", "phase", "container", "agent", "forward")


def at(minutes):
    return (datetime(2026, 3, 2, 9, tzinfo=timezone.utc) + timedelta(minutes=minutes)).isoformat()


def run(minute=0, **fields):
    return {"id": f"{minute:012x}", "playbook": "recover", "started": at(minute), "finished": at(minute + 1), **fields}


def error(code, message="it is broken", **extras):
    return Failure(Code[code.upper().replace("-", "_")], message, **extras).describe()


def sandbox(outcome="healthy", name="helpdesk", **fields):
    return {"name": name, "user": "ann", "outcome": outcome, "healthy": outcome in ("healthy", "repaired"), **fields}


def host(name, *sandboxes, **fields):
    return {"name": name, "sandboxes": list(sandboxes), **fields}


def report(*hosts, minute=0, **fields):
    return build([run(minute, **fields)], hosts)


def steps(*actions):
    return [{"action": action, "detail": "container 3f2a9c1b7d44"} for action in actions]


def hostile_report(name="ws1"):
    """Return a report with HOSTILE in every field that can hold free text."""

    def filled(*keys):
        return dict.fromkeys(keys, HOSTILE)

    fault = {**filled("code", "layer", "msg", "hint", "reason"), "commands": [HOSTILE]}
    broken = sandbox(
        "needs_operator",
        **filled("name", "user", "gateway", "kind", "agent", "container_id"),
        error=fault,
        plan=[HOSTILE],
        notes=[HOSTILE],
        actions=[filled("action", "detail")],
        layers=[filled("name", "status", "detail")],
        history=[{"time": at(0), **filled("action", "detail")}],
        progress={"step": HOSTILE, "since": at(0), "bytes": 1},
        last_backup={"id": HOSTILE, "created": at(0)},
    )
    gpu = {"devices": [filled("name")], "driver": HOSTILE, "cdi": filled("state")}
    entry = host(name, broken, **filled("hostname", "platform"), gpu=gpu, problems=[fault], notes=[HOSTILE])
    return report(entry, host("ws2", sandbox()), **filled("playbook", "halted"))


def fleet(size, **fields):
    """Return a report of a mostly healthy fleet, with every other outcome among the first 40 hosts."""
    dice, hosts = random.Random(size), []
    troubles = {
        3: ("needs_operator", "agent", error("rebuild-required", "helpdesk is in the phase Error, which is final")),
        7: ("rolled_back", "agent", error("agent-unhealthy", "the replacement's agent did not answer in 120 s")),
        11: ("needs_operator", "forward", error("port-ownership-conflict", "port 18789 is held by nginx (pid 912)")),
        13: ("deferred", None, error("sandbox-busy", "another run is working on helpdesk")),
        19: ("planned", "container", error("container-not-running", "the container has exited")),
        23: ("stopped", None, None),
    }
    for number in range(size):
        name, platform = f"ws-{number}", dice.choice(["linux"] * 12 + ["wsl", "wsl", "spark", "station"])
        if number % 25 == 5:
            hosts.append(host(name, problems=[OFFLINE]))
            continue
        outcome, layer, fault = troubles.get(number % 150, ("repaired" if number % 12 == 2 else "healthy", None, None))
        done = steps("stop", "save", "stage", "restore", "prove", "commit" if outcome == "repaired" else "roll-back")
        layers = [{"name": each, "status": "ok", "detail": f"the {each} answers"} for each in LAYERS]
        if layer:
            layers[LAYERS.index(layer) :] = [{"name": layer, "status": "failed", "detail": fault["msg"]}]
        events = [*done, {"action": "failed" if fault else "finished", "detail": "sandbox_recover"}]
        found = sandbox(
            outcome,
            dice.choice(["helpdesk", "research", "coder"]) if not fault else "helpdesk",
            kind="openshell",
            agent=dice.choice(["openclaw", "openclaw", "hermes"]),
            container_id=f"{dice.getrandbits(256):064x}",
            error=fault,
            layers=layers,
            plan=["start", "start-forward"] if outcome == "planned" else [],
            actions=done if outcome in ("repaired", "rolled_back") else [],
            seconds=dice.uniform(5, 130),
            progress={"step": "save", "since": at(0), "bytes": 3 << 29} if outcome == "deferred" else None,
            history=[{"time": at(index - 60), **event} for index, event in enumerate(events)],
            repairs={"succeeded": dice.randrange(4), "failed": int(bool(fault))},
            last_backup={"id": "20260301T090000Z-regular", "created": at(-dice.randrange(9000))}
            if number % 9
            else None,
        )
        hosts.append(host(name, found, hostname=name, platform=platform))
    return report(*hosts, **fields)
