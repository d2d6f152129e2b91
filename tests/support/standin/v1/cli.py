"""The stand-in `nemoclaw` of v1. Like the real one, its apply replaces any sandbox that does not run, files and all."""

import fcntl
import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

FABRIC = "/opt/fabric/bin/fabric-agent-ctl"
_EXITED = ("Error", "Stopped", "Completed", "Deleting")


class _Run:
    def __init__(self, directory, document):
        self.directory, self.document = directory, document
        self.bundle = Path(sys.argv[0]).parents[1]
        self.workspace = "nc-" + hashlib.sha256(document["metadata"]["uid"].encode()).hexdigest()[:16]
        file = directory / "terraform.tfstate"
        resources = json.loads(file.read_text())["resources"] if file.exists() else []
        self.agents = {each["name"]: each["instances"][0]["attributes"] for each in resources}

    def openshell(self, *arguments):
        place = ["--gateway-endpoint", self.document["spec"]["gateway"]["endpoint"], "--workspace", self.workspace]
        command = [self.bundle / "libexec/openshell", *place, *arguments]
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)

    def fabric(self, name, *arguments):
        return self.openshell("sandbox", "exec", "-n", name, "--no-tty", "--no-login-shell", "--", FABRIC, *arguments)

    def record(self, name):
        return json.loads(self.openshell("sandbox", "get", name, "-o", "json").stdout or "null")

    def changes(self):
        for name in self.document["spec"]["sandboxes"]:
            record = self.record(name)
            if record is None or record["phase"] in _EXITED:
                actions = ["delete", "create"] if record else ["create"]
                yield {"resource": f"openshell_sandbox.{name}", "actions": actions}
                yield {"resource": f"fabric_agent.{name}", "actions": actions}
            elif self.fabric(
                name, "check", "--agent", "main", "--runtime-id", self.agents[name]["runtime_id"]
            ).returncode:
                yield {
                    "resource": f"fabric_agent.{name}",
                    "actions": ["update"],
                    "reason": "agent runtime is not running",
                }
        if (self.bundle / "model-is-stopped").exists():
            yield {"resource": "docker_container.inference_service_inference_local", "actions": ["delete", "create"]}

    def apply(self, change):
        kind, _, name = change["resource"].partition(".")
        if kind == "openshell_sandbox":
            self.openshell("sandbox", "delete", name)
            image = self.document["spec"]["sandboxes"][name]["image"]["ref"]
            self.openshell("sandbox", "create", "--name", name, "--from", image, "--detach", "--", FABRIC, "serve")
        elif kind == "fabric_agent":
            sandbox = {"id": self.record(name)["id"], "name": name}
            self.agents[name] = {
                "name": "main",
                "runtime_id": self.fabric(name, "start").stdout.strip(),
                "sandbox": sandbox,
            }

    def save(self):
        resources = [
            {"mode": "managed", "type": "fabric_agent", "name": name, "instances": [{"attributes": attributes}]}
            for name, attributes in self.agents.items()
        ]
        (self.directory / "terraform.tfstate").write_text(json.dumps({"version": 4, "resources": resources}))
        (self.directory / "intent.json").write_text(json.dumps({"version": 30, "document": self.document}))


def _failed(message):
    print(json.dumps({"outcome": "failed", "error": {"message": message}}))
    return 1


def main(arguments):
    verb, file = arguments[:2]
    assert "--non-interactive" in arguments
    assert arguments[arguments.index("-o") + 1] == "json"
    (directory := Path(arguments[arguments.index("--state-dir") + 1])).mkdir(0o700, exist_ok=True)
    run = _Run(directory, json.load(sys.stdin) if file == "-" else json.loads(Path(file).read_text()))
    with (run.bundle / "calls").open("a") as log:
        print(verb, file=log)
    # A test's own doing at this moment. If it prints, that is the answer.
    if (hook := run.bundle / f"before-{verb}").exists() and (said := subprocess.check_output(["sh", hook], text=True)):
        print(said)
        return 0
    lock = (directory / "deployment.lock").open("a")
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return _failed("another operation holds the deployment lock or locking failed")
    mirror = json.dumps(str(run.bundle / "providers"))
    (directory / "providers.tfrc").write_text(
        f"provider_installation {{\n filesystem_mirror {{ path = {mirror} }}\n}}\n"
    )
    (directory / "apply.plan").write_bytes(os.urandom(16))
    providers = run.document["spec"]["inferenceProviders"].values()
    missing = [each["credential"]["env"] for each in providers if not os.environ.get(each["credential"]["env"])]
    changes = list(run.changes())
    if verb == "plan":
        deferred = {"deferred": [f"credential {name}" for name in missing]} if missing else {}
        print(json.dumps({"outcome": "planned", "complete": not missing, "changes": changes, **deferred}))
        return 0
    if missing:
        return _failed(f"missing credential environment variables: {', '.join(missing)}")
    for change in changes:
        run.apply(change)
    run.save()
    print(json.dumps({"outcome": "succeeded", "changes": changes}))
    return 0
