"""A stand-in for a NemoClaw v1 deployment: a state directory, a bundle, and a gateway in a container."""

import contextlib
import hashlib
import json
import os
import subprocess
import threading
import uuid
from pathlib import Path

from support.containers.images import sandbox_image
from support.containers.plain import IDLE, NO_SECCOMP, shell
from support.openshell.two_containers import Sandbox
from support.scenes import MEMORY
from support.standin.gateway import install_program
from support.standin.sessions import ENGINE_ERRORS
from support.standin.two_containers.gateway import StandInGateway
from support.standin.v1.cli import FABRIC
from support.waiting import is_listening, wait_until

CREDENTIAL = "INFERENCE_API_KEY"
MEMORY_FILE = "/sandbox/workspace/memory.md"


def agent_image(client, tag):
    files = {FABRIC: (Path(__file__).with_name("fabric-agent-ctl").read_bytes(), 0o755), MEMORY_FILE: ""}
    return sandbox_image(client, tag, files=files)


class Deployment:
    def __init__(self, client, directory, image, names):
        self._client, uid = client, str(uuid.uuid4())
        self.workspace = "nc-" + hashlib.sha256(uid.encode()).hexdigest()[:16]
        self.bundle, self.directory = Path(directory, "bundle"), Path(directory, "project/.nemoclaw")
        self.directory.parent.mkdir()
        self.key = f"key-{os.urandom(12).hex()}"
        self.environment_file = Path(directory, "credentials")
        self.environment_file.write_text(f"{CREDENTIAL}={self.key}\n")
        self.gateway = StandInGateway(client, self.bundle)
        self.gateway.namespace = self.container = f"{self.workspace}-gateway"
        self.gateway.add_workspace(self.workspace)
        (self.bundle / "libexec/openshell").symlink_to(self.gateway.cli)
        install_program(self.bundle / "bin/nemoclaw", "v1.cli")
        self._run_gateway_container(image, uid)
        self._document = {
            "metadata": {"name": "demo", "uid": uid},
            "spec": {
                "gateway": {"management": "managed", "endpoint": f"http://127.0.0.1:{self.gateway.port}"},
                "inferenceProviders": {"hosted": {"provider": "openai", "credential": {"env": CREDENTIAL}}},
                "sandboxes": {name: {"image": {"ref": image}, "agent": {"name": "main"}} for name in names},
            },
        }

    def __enter__(self):
        self.apply()
        for name in self._document["spec"]["sandboxes"]:
            self.sandbox(name).sh(f'echo "{MEMORY}" > {MEMORY_FILE}')
        return self

    def __exit__(self, *_):
        self._events.close()
        self._follower.join()
        self.gateway.close()
        self._client.remove_container(self.container, force=True)
        self._client.remove_volume(f"{self.container}-data")

    def _run_gateway_container(self, image, uid):
        client = self._client
        self.data = client.create_volume(f"{self.container}-data")["Mountpoint"]
        config = {
            "Image": image,
            "User": "0:0",
            "Entrypoint": [*IDLE, "openshell-gateway"],
            "Cmd": ["--name", self.container, "--bind-address", "0.0.0.0", "--port", str(self.gateway.port)],
            "Env": ["OPENSHELL_TELEMETRY_ENABLED=false"],
            "Labels": {"nemoclaw.nvidia.com/uid": uid},
            "NetworkDisabled": True,
            "HostConfig": {"Binds": [f"{self.container}-data:{self.data}"], "SecurityOpt": [NO_SECCOMP]},
        }
        client.create_container_from_config(config, self.container)
        self._events = client.events(decode=True, filters={"container": self.container, "event": ["start", "die"]})
        self._follower = threading.Thread(target=self._follow_container, daemon=True)
        self._follower.start()
        client.start(self.container)
        shell(self.container, f"cd {self.data}; mkdir tls; echo records > gateway.db; echo key > tls/signing.pem")
        wait_until(lambda: is_listening(self.gateway.port), "the gateway")

    def _follow_container(self):
        """Have the gateway, whose threads are in this process, serve for as long as its container runs."""
        with contextlib.suppress(*ENGINE_ERRORS):
            for event in self._events:
                if event["Action"] == "start":
                    self.gateway.start()
                else:
                    self.gateway.halt(clean=True)

    @property
    def options(self):
        """Return what the modules must be told, since the tests' home is not the deployment's."""
        return {"deployment_dirs": [self.directory], "deployment_environment_file": self.environment_file}

    @property
    def calls(self):
        return (self.bundle / "calls").read_text().split()

    def apply(self):
        """Run the apply by hand, and forget that."""
        command = [self.bundle / "bin/nemoclaw", "apply", "-", "-o", "json", "--non-interactive"]
        given = {"input": json.dumps(self._document), "env": {CREDENTIAL: self.key}, "text": True}
        subprocess.run([*command, "--state-dir", self.directory], **given, check=True, capture_output=True)
        (self.bundle / "calls").write_text("")

    def sandbox(self, name):
        return Sandbox(self.gateway, name, self.gateway.record(name, self.workspace)["id"], self.workspace)

    def stop_gateway(self):
        self._client.stop(self.container)
        workloads = [self.sandbox(name) for name in self._document["spec"]["sandboxes"]]
        wait_until(lambda: all(each.supervisor is None for each in workloads), "the gateway to stop its sandboxes")

    def reboot(self):
        """Leave it as a reboot does: the gateway and the sandboxes are back, and no agent is."""
        self.stop_gateway()
        self._client.start(self.container)
        wait_until(lambda: is_listening(self.gateway.port), "the gateway")

    def ask_agent(self, name):
        """Return the agent's answer, or None if it does not run."""
        resources = json.loads((self.directory / "terraform.tfstate").read_text())["resources"]
        (runtime,) = (each["instances"][0]["attributes"]["runtime_id"] for each in resources if each["name"] == name)
        done = self.sandbox(name).execute(FABRIC, "invoke", "--agent", "main", "--runtime-id", runtime)
        return None if done.returncode else done.stdout.strip()
