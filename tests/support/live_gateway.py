"""A real OpenShell gateway, kept apart from any other on the machine."""

import contextlib
import json
import os
import subprocess
import threading

from support.gateway_base import Gateway
from support.waiting import is_listening, wait_until

_SETTINGS = """\
[openshell]
version = 1

[openshell.gateway]
compute_drivers = ["docker"]
disable_tls = true
auth.allow_unauthenticated_users = true

[openshell.gateway.gateway_jwt]
gateway_id = "{name}"
ttl_secs = 0
kid_path = "{keys}/jwt/kid"
public_key_path = "{keys}/jwt/public.pem"
signing_key_path = "{keys}/jwt/signing.pem"

[openshell.drivers.docker]
socket_path = "{socket}"
supervisor_bin = "{binaries}/openshell-sandbox"
grpc_endpoint = "http://host.openshell.internal:{port}"
sandbox_namespace = "{namespace}"
network_name = "{namespace}"
default_image = "unused"
image_pull_policy = "Never"
"""


class LiveGateway(Gateway):
    live = True

    def __init__(self, client, folder, binaries):
        super().__init__(client, folder)
        self.cli = str(binaries / "openshell")
        self._server = binaries / "openshell-gateway"
        self._process = None
        keys = self.folder / "keys"
        subprocess.run(
            [self._server, "generate-certs", "--output-dir", keys],
            env=self.environment(),
            capture_output=True,
            check=True,
        )
        socket = os.environ.get("DOCKER_HOST", "/var/run/docker.sock").removeprefix("unix://")
        (self.folder / "gateway.toml").write_text(
            _SETTINGS.format(
                name=self.name, port=self.port, namespace=self.namespace, keys=keys, socket=socket, binaries=binaries
            )
        )

    @property
    def version(self):
        return self.run("--version").stdout.split()[-1]

    def environment(self):
        return {**super().environment(), "OPENSHELL_TELEMETRY_ENABLED": "false"}

    def start(self):
        log_path = self.folder / "gateway.log"
        command = [self._server, "--config", self.folder / "gateway.toml", "--port", str(self.port), "--disable-tls"]
        command += ["--db-url", f"sqlite:{self.folder}/gateway.db?mode=rwc"]
        with log_path.open("ab") as log:
            self._process = subprocess.Popen(
                command, env=self.environment(), stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

        def serving():
            if self._process.poll() is not None:
                raise RuntimeError(f"the gateway exited:\n{log_path.read_text()[-2000:]}")
            return is_listening(self.port) and self.run("sandbox", "list", check=False).returncode == 0

        wait_until(serving, "the gateway to answer")

    def _kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def _create(self, name, image):
        self.run("sandbox", "create", "--name", name, "--from", image, "--no-tty", "--", "true")

    def _forget(self, name):
        self.run("sandbox", "delete", name, check=False)
        wait_until(lambda: self._record(name) is None, f"the gateway to forget {name}")

    def _record(self, name):
        rows = json.loads(self.run("sandbox", "list", "-o", "json", "--limit", "1000").stdout)
        return next((row for row in rows if row["name"] == name), None)

    @contextlib.contextmanager
    def _following(self, name, history):
        finished = threading.Event()

        def sample():
            while not finished.wait(0.05):
                # The CLI fails while the gateway is down, and then there is no phase to see.
                with contextlib.suppress(AssertionError):
                    history.note(self.phase(name))

        sampler = threading.Thread(target=sample, daemon=True)
        sampler.start()
        try:
            yield
        finally:
            finished.set()
            sampler.join()
