"""Put a plain container and a real OpenShell sandbox on a machine, and look at them without logging their owner in."""

import hashlib
import json
import os
import shlex
from pathlib import Path

import docker
from support.containers.clones import agent_command
from support.containers.images import sandbox_image
from support.machine.image import UID, USER
from support.waiting import wait_until

_GATEWAY_PORT = 17670
_GATEWAY = f"nemoclaw-{_GATEWAY_PORT}"
_GATEWAY_SETTINGS = """\
[openshell]
version = 1
[openshell.gateway]
compute_drivers = ["docker"]
[openshell.drivers.docker]
supervisor_bin = "/usr/bin/openshell-sandbox"
image_pull_policy = "Never"
"""
_INSTALL_OPENSHELL = """
install "$1"/openshell "$1"/openshell-gateway "$1"/openshell-sandbox root/usr/bin
install -m 644 "$1"/openshell-gateway.service root/usr/lib/systemd/user
for lib in $(ldd "$1"/openshell-gateway | grep -o '/[^ ]*'); do [ -e root$lib ] || cp $lib root$lib; done
"""
# Debian has some of Docker's programs in each of the two directories.
_INSTALL_DOCKER = (
    'for file in "$1"/*; do install "$file" root/usr/bin; ln -f "root/usr/bin/${file##*/}" root/usr/sbin; done'
)
_MAKE_PLAIN_IMAGES = """
cd "$(mktemp -d)"; mkdir bin tmp srv; cp /usr/bin/busybox bin
for applet in $(busybox --list); do [ -e bin/$applet ] || ln -s busybox bin/$applet; done
tar -c . | docker import --change 'CMD ["httpd", "-f", "-p", "8080", "-h", "/data"]' - notes:good
tar -c . | docker import --change 'CMD ["sh", "-c", "echo ruined > /data/health; rm /data/1.bin"]' - notes:broken
"""


def as_owner(script):
    """Return a script for root that runs another as the ordinary user, with no login."""
    identity = f"setpriv --reuid={UID} --regid={UID} --init-groups --reset-env"
    return f"cd /home/{USER}; {identity} env XDG_RUNTIME_DIR=/run/user/{UID} sh -ec {shlex.quote(script)}"


def install_programs(machine, openshell=None):
    """Copy OpenShell, and the Docker of LIFEBOAT_MACHINE_DOCKER if that is set, onto a machine that is off."""
    if openshell:
        machine.edit_disks(_INSTALL_OPENSHELL, openshell)
    if newer := os.environ.get("LIFEBOAT_MACHINE_DOCKER"):
        machine.edit_disks(_INSTALL_DOCKER, Path(newer).resolve())


class Workload:
    """A container with state in its writable layer and on a volume, which it serves at a port of the machine."""

    def __init__(self, machine):
        self.machine = machine

    @property
    def container_id(self):
        (found,) = self.machine.sh(f"docker ps --all --quiet --no-trunc --filter {self.filter}").split()
        return found

    def sh(self, script):
        return self.machine.sh(f"docker exec {self.exec_options} {self.container_id} sh -ec {shlex.quote(script)}")

    def fill(self):
        self.sh(f"""for top in {self.layer} {self.volume}; do cd $top
            for n in 1 2 3; do head -c 3000000 /dev/urandom > $n.bin; done
            for n in $(seq 200); do echo $n > $n.md; done; chmod 640 1.md; ln -s 1.md link
        done""")

    def write(self):
        """Change the state as a careful program does, and return all of it."""
        token = os.urandom(8).hex()
        self.sh(f"""for top in {self.layer} {self.volume}; do cd $top
            echo {token} >> diary; echo {token} > {token}; head -c 3000000 /dev/urandom > 2.bin
            sync diary {token} 2.bin .
        done; sync -f {self.layer}; sync -f {self.volume}""")
        return self.state()

    def state(self):
        describe = "-exec stat -c '%N %F %a %u:%g' {} + -type f -exec sha256sum {} +"
        return set(self.sh(f"find {self.layer} {self.volume} {describe}").splitlines())

    def answers(self):
        """Return whether the diary can be read through the machine's port, as the container has it."""
        done = self.machine.attempt(f"timeout 20 busybox wget -qO- http://127.0.0.1:{self.port}/diary")
        return done.returncode == 0 and bool(done.stdout)


class Plain(Workload):
    name, filter, port, layer, volume, exec_options = "notes", "name=^notes", 8080, "/srv", "/data", ""
    broken_image = "notes:broken"
    options = {"name": name, "health": {"http": {"port": port, "path": "/health"}, "settle": 1}}  # noqa: RUF012

    def create(self):
        self.machine.sh(_MAKE_PLAIN_IMAGES, USER)
        flags = f"--restart=unless-stopped --init --volume=notes:/data --publish=127.0.0.1:{self.port}:{self.port}"
        self.machine.sh(f"docker run --detach --name=notes {flags} notes:good", USER)
        self.sh("echo ok > /data/health")
        self.fill()


class Agent(Workload):
    """A sandbox as NemoClaw makes one, on a gateway with mutual TLS that runs under OpenShell's own user unit."""

    name, filter, port = "helpdesk", "label=openshell.ai/sandbox-name=helpdesk", 18789
    layer, volume, exec_options = "/sandbox/notes", "/sandbox/.openclaw/workspace", "--user sandbox"
    broken_image = "agent:broken"
    options = {"name": name, "health": {"settle": 2}}  # noqa: RUF012

    def create(self):
        with self.machine.docker_socket() as url, docker.APIClient(url, version="auto") as client:
            sandbox_image(client, "agent:good")
            sandbox_image(client, self.broken_image, fault="workload-exits")
        self._start_gateway()
        volume = {"type": "volume", "source": "agent-state", "target": "/sandbox/.openclaw", "read_only": False}
        mounts = json.dumps({"docker": {"mounts": [volume]}})
        create = ["sandbox", "create", "--name", self.name, "--from", "agent:good", "--driver-config-json", mounts]
        self.machine.sh("docker volume create agent-state", USER)
        self.cli(*create, "--no-tty", "--detach", "--", *agent_command(self.port))
        wait_until(lambda: self.phase() == "Ready", "the sandbox to be Ready")
        self._register()
        self.sh(f"mkdir {self.layer}")
        self.fill()

    def _start_gateway(self):
        self.machine.sh(f"loginctl enable-linger {USER}")
        self._write(".config/openshell/gateway.toml", _GATEWAY_SETTINGS)
        self._write(".config/openshell/gateway.env", "OPENSHELL_TELEMETRY_ENABLED=false\n")
        self.machine.sh("systemctl --user enable --now openshell-gateway", USER)
        self.machine.sh(f"openshell gateway add https://127.0.0.1:{_GATEWAY_PORT} --local --name {_GATEWAY}", USER)
        wait_until(lambda: self.machine.attempt(as_owner("openshell sandbox list")).returncode == 0, "the gateway")

    def _register(self):
        (record,) = json.loads(self.cli("sandbox", "list", "-o", "json"))
        row = {"name": self.name, "agent": "openclaw", "openshellDriver": "docker", "dashboardPort": self.port}
        row.update(gatewayName=_GATEWAY, gatewayPort=_GATEWAY_PORT)
        row["lifecycleLiveIdentityFingerprint"] = hashlib.sha256(record["id"].encode()).hexdigest()
        self._write(f".nemoclaw/gateways/{_GATEWAY_PORT}/sandboxes.json", json.dumps({"sandboxes": {self.name: row}}))

    def _write(self, path, text):
        self.machine.sh(as_owner(f"mkdir -p {Path(path).parent}; printf %s {shlex.quote(text)} > {path}"))

    def cli(self, *arguments):
        return self.machine.sh(as_owner(shlex.join(["openshell", *arguments])))

    def phase(self):
        """Return the sandbox's phase, or None while the gateway does not answer."""
        done = self.machine.attempt(as_owner("openshell sandbox list -o json"))
        return None if done.returncode else json.loads(done.stdout)[0]["phase"]
