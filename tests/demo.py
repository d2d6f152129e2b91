"""`./dev demo`: break a small agent sandbox, and recover it with the real playbook."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import docker
from support import collection
from support.controller import messages
from support.gateways import open_gateway
from support.images import sandbox_image
from support.plain import shell, tree
from support.scenes import MEMORY, lose_agent, recalled, succeeded
from support.waiting import is_listening


def say(text):
    print(f"\n== {text}", flush=True)


def play(lifeboat, playbook):
    """Shows the playbook's report, or all of its output if it fails. Returns the number of changes."""
    say(f"ansible-playbook lifeboat.recovery.{playbook}")
    # This agent boots at once, so it does not need the 25 s for which a real one is watched.
    run = lifeboat.playbook(playbook, lifeboat_options={"health": {"settle": 1}}, lifeboat_report_dir="")
    changed = succeeded(run)["changed"]
    print(*messages(run)[-1], sep="\n", flush=True)
    return changed


def demonstrate(gateway, image, name, folder):
    owner = "real OpenShell" if gateway.live else "a stand-in for OpenShell"
    say(f"Making sandbox {name} under {owner}, and telling its agent: {MEMORY}")
    sandbox = gateway.create_sandbox(name, image)
    say("Restarting it, as a reboot would")
    lose_agent(sandbox)
    (old,) = sandbox.containers()
    state = tree(old, "/sandbox")
    probe = shell(old, f"nemoclaw-gateway-control probe {'0' * 64} 2>&1 || true")
    port_is = "open" if is_listening(sandbox.port) else "closed"
    print(f"Container {old[:12]} says {probe}, and port {sandbox.port} is {port_is}.")

    lifeboat = collection.for_gateway(gateway, folder / "backups")
    play(lifeboat, "status")
    play(lifeboat, "recover")
    (new,) = sandbox.containers()
    intact, answer = tree(new, "/sandbox") == state, recalled(sandbox.port)
    verdict = "identical" if intact else "DIFFERENT"
    say(f"Container {old[:12]} is now {new[:12]}. The {len(state)} entries of its state are {verdict}.")
    print(f"Through port {sandbox.port}, the agent answers: {answer}")

    changed = play(lifeboat, "recover")
    say(f'Changes on that second run: {changed}. For your own hosts, README.md goes on from "Your own hosts".')
    return new != old and intact and answer == MEMORY and changed == 0


def main():
    name = f"demo-{os.urandom(3).hex()}"
    tag = f"lifeboat-demo:{name}"
    client = docker.APIClient(version="auto", **docker.utils.kwargs_from_env())
    try:
        with tempfile.TemporaryDirectory() as folder, open_gateway(client, Path(folder)) as gateway:
            return demonstrate(gateway, sandbox_image(client, tag), name, Path(folder))
    finally:
        subprocess.run(["docker", "image", "rm", tag], capture_output=True)
        collection.forget(name)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
