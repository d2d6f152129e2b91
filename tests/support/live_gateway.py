"""A real OpenShell gateway, kept apart from any other on the machine."""

import contextlib
import json
import os
import subprocess
import threading

from support.gateway_base import Gateway, ServerCommand, error_is_final_in
from support.waiting import wait_until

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


def version_of(binaries) -> str:
    return subprocess.check_output([binaries / "openshell", "--version"], text=True).split()[-1]


class LiveGateway(Gateway):
    live = True

    def __init__(self, client, folder, binaries):
        super().__init__(client, folder)
        self.cli = str(binaries / "openshell")
        self.version = version_of(binaries)
        self.error_is_final = error_is_final_in(self.version)
        server = str(binaries / "openshell-gateway")
        arguments = ["--config", f"{self.folder}/gateway.toml", "--port", str(self.port), "--disable-tls"]
        arguments += ["--db-url", f"sqlite:{self.folder}/gateway.db?mode=rwc"]
        self.server_command = ServerCommand([server, *arguments], self.environment())
        self._process = None
        keys = self.folder / "keys"
        subprocess.run(
            [server, "generate-certs", "--output-dir", keys],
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

    def environment(self):
        return {**super().environment(), "OPENSHELL_TELEMETRY_ENABLED": "false"}

    def start(self):
        log_path = self.folder / "gateway.log"
        argv, env = self.server_command
        with log_path.open("ab") as log:
            self._process = subprocess.Popen(argv, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

        def serving():
            if self._process.poll() is not None:
                raise RuntimeError(f"the gateway exited:\n{log_path.read_text()[-2000:]}")
            return self._answers()

        wait_until(serving, "the gateway to answer")

    def _halt(self, clean):
        super()._halt(clean)
        if self._process:
            self._process.wait()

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
