"""`./dev demo`: break a small agent sandbox, revive it, and move it to a new image, with the real playbooks."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import docker
from support import collection
from support.containers.images import sandbox_image
from support.containers.plain import tree
from support.controller import messages
from support.openshell import steps
from support.openshell.gateways import FINAL, open_gateway
from support.scenes import MEMORY, recalled, remember, succeeded


def say(text):
    print(f"\n== {text}", flush=True)


def play(lifeboat, playbook, **variables):
    """Show the playbook's report, or all of its output if it fails. Return the number of changes."""
    say(f"ansible-playbook lifeboat.recovery.{playbook}" + "".join(f" -e {k}={v}" for k, v in variables.items()))
    # This agent boots at once, so it does not need the 25 s for which a real one is watched.
    run = lifeboat.playbook(playbook, lifeboat_options={"health": {"settle": 1}}, lifeboat_report_dir="", **variables)
    changed = succeeded(run)["changed"]
    print(*messages(run)[-1], sep="\n", flush=True)
    return changed


def has_kept(sandbox, state):
    """Say and return whether the sandbox has that state, and its agent its memory."""
    (container,) = sandbox.containers()
    intact, answer = tree(container, "/sandbox") == state, recalled(sandbox.port)
    verdict = "identical" if intact else "DIFFERENT"
    say(f"In container {container[:12]}, the {len(state)} entries of its state are {verdict}.")
    print(f"Through port {sandbox.port}, the agent answers: {answer}")
    return intact and answer == MEMORY


def demonstrate(gateway, tags, name, directory):
    owner = "real OpenShell" if gateway.live else "a stand-in for OpenShell"
    say(f"Making sandbox {name} under {owner} {gateway.version}, and telling its agent: {MEMORY}")
    sandbox = gateway.create_sandbox(name, sandbox_image(gateway.client, tags[0]))
    remember(first := sandbox.containers()[0])
    state = tree(first, "/sandbox")
    say(f"Restarting its container {first[:12]}, as a restart of Docker would")
    steps.break_into_error(sandbox, "restart")
    print(steps.refusal(sandbox, "sandbox", "start", name))

    lifeboat = collection.for_gateway(gateway, directory / "backups")
    play(lifeboat, "status")
    play(lifeboat, "recover")
    is_revived = has_kept(sandbox, state) and sandbox.containers() == [first]
    changed = play(lifeboat, "recover")
    print(f"Changes on that second run: {changed}.")

    sandbox_image(gateway.client, tags[1], files={"/etc/motd": "A newer image.\n"})
    play(lifeboat, "recreate", lifeboat_names=name, lifeboat_image=tags[1])
    is_recreated = has_kept(sandbox, state) and sandbox.containers() != [first]
    say('For your own hosts, README.md goes on from "Install".')
    return is_revived and changed == 0 and is_recreated


def main():
    name = f"demo-{os.urandom(3).hex()}"
    tags = [f"lifeboat-demo:{name}-{number}" for number in (1, 2)]
    client = docker.APIClient(version="auto", **docker.utils.kwargs_from_env())
    try:
        with tempfile.TemporaryDirectory() as directory, open_gateway(client, Path(directory), FINAL) as gateway:
            return demonstrate(gateway, tags, name, Path(directory))
    finally:
        subprocess.run(["docker", "image", "rm", *tags], capture_output=True)
        collection.forget(name)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
