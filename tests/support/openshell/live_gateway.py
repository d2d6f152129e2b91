"""A real OpenShell gateway, kept apart from any other on the machine."""

import contextlib
import json
import os
import shutil
import subprocess
import threading

from support.openshell.gateway_base import Gateway, ServerCommand, error_is_final_in
from support.waiting import wait_until

_SETTINGS = """\
[openshell]
version = 1

[openshell.gateway]
compute_drivers = ["docker"]
{plaintext}

[openshell.gateway.gateway_jwt]
gateway_id = "{name}"
ttl_secs = 0
kid_path = "{keys}/jwt/kid"
public_key_path = "{keys}/jwt/public.pem"
signing_key_path = "{keys}/jwt/signing.pem"

[openshell.drivers.docker]
socket_path = "{socket}"
supervisor_bin = "{binaries}/openshell-sandbox"
grpc_endpoint = "{scheme}://host.openshell.internal:{port}"
sandbox_namespace = "{namespace}"
network_name = "{namespace}"
default_image = "unused"
image_pull_policy = "Never"
"""
_PLAINTEXT = "disable_tls = true\nauth.allow_unauthenticated_users = true"


def version_of(binaries) -> str:
    return subprocess.check_output([binaries / "openshell", "--version"], text=True).split()[-1]


class LiveGateway(Gateway):
    live = True

    def __init__(self, client, directory, binaries, *, tls=False):
        """With `tls` it is set up as OpenShell's packages do it: mutual TLS, and all files in their default places."""
        super().__init__(client, directory)
        self.cli = str(binaries / "openshell")
        self.version = version_of(binaries)
        self.error_is_final = error_is_final_in(self.version)
        server = str(binaries / "openshell-gateway")
        arguments = ["--config", f"{self.directory}/gateway.toml", "--port", str(self.port)]
        self.database = self.directory / ("state/openshell/gateway/openshell.db" if tls else "gateway.db")
        arguments += [] if tls else ["--disable-tls", "--db-url", f"sqlite:{self.database}?mode=rwc"]
        self.server_command = ServerCommand([server, *arguments], self.environment())
        self._process = None
        keys = self.directory / "state/openshell/tls"
        subprocess.run(
            [server, "generate-certs", "--output-dir", keys, "--server-san", "host.openshell.internal"],
            env=self.environment(),
            capture_output=True,
            check=True,
        )
        socket = os.environ.get("DOCKER_HOST", "/var/run/docker.sock").removeprefix("unix://")
        security = {"scheme": "https", "plaintext": ""} if tls else {"scheme": "http", "plaintext": _PLAINTEXT}
        names = {"name": self.name, "port": self.port, "namespace": self.namespace}
        (self.directory / "gateway.toml").write_text(
            _SETTINGS.format(**names, **security, keys=keys, socket=socket, binaries=binaries)
        )
        if tls:
            self._give_cli_its_certificate(keys)

    def _give_cli_its_certificate(self, keys):
        known = self._config / "gateways" / self.name
        shutil.copytree(keys / "client", known / "mtls")
        shutil.copy(keys / "ca.crt", known / "mtls")
        metadata = json.loads((known / "metadata.json").read_text())
        metadata.update(gateway_endpoint=f"https://127.0.0.1:{self.port}", auth_mode="mtls")
        (known / "metadata.json").write_text(json.dumps(metadata))

    def environment(self):
        return {**super().environment(), "OPENSHELL_TELEMETRY_ENABLED": "false"}

    def start(self):
        log_path = self.directory / "gateway.log"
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
