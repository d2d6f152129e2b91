"""The container and the token that OpenShell makes for a sandbox."""

import base64
import json
import os
import time

from support.containers.clones import command_variable
from support.containers.plain import NO_SECCOMP

SUPERVISOR = "/opt/openshell/bin/openshell-sandbox"
_TOKEN = "/etc/openshell/auth/sandbox.jwt"


def write_token(gateway, sandbox_id) -> bytes:
    issuer = f"openshell-gateway:{gateway.name}"
    header = {"typ": "JWT", "alg": "EdDSA", "kid": os.urandom(16).hex()}
    claims = {
        "sub": f"spiffe://openshell/sandbox/{sandbox_id}",
        "iss": issuer,
        "aud": issuer,
        "iat": int(time.time()),
        "exp": 0,
        "sandbox_id": sandbox_id,
    }
    parts = (json.dumps(header).encode(), json.dumps(claims).encode(), os.urandom(64))
    token = b".".join(base64.urlsafe_b64encode(part).rstrip(b"=") for part in parts) + b"\n"
    path = gateway.token_path(sandbox_id)
    path.parent.mkdir(mode=0o700, parents=True)
    path.touch(mode=0o600)
    path.write_bytes(token)
    return token


def create_container(gateway, name, sandbox_id, *, image, command, tty, variables, host_config) -> str:
    client = gateway.client
    inspected = client.inspect_image(image)
    host_address = client.inspect_network(gateway.namespace)["IPAM"]["Config"][0].get("Gateway", "host-gateway")
    environment = {
        "HOME": "/root",
        "TERM": "xterm",
        **variables,
        "OPENSHELL_ENDPOINT": f"http://host.openshell.internal:{gateway.port}/",
        "OPENSHELL_LOG_LEVEL": "info",
        "OPENSHELL_OCI_IMAGE_USER": inspected["Config"].get("User", ""),
        "OPENSHELL_SANDBOX": name,
        "OPENSHELL_SANDBOX_GID": "",
        "OPENSHELL_SANDBOX_ID": sandbox_id,
        "OPENSHELL_SANDBOX_TOKEN_FILE": _TOKEN,
        "OPENSHELL_SANDBOX_UID": "",
        "OPENSHELL_SSH_SOCKET_PATH": "/run/openshell/ssh.sock",
        "OPENSHELL_TELEMETRY_ENABLED": "false",
        "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    }
    if variables:
        environment["OPENSHELL_USER_ENVIRONMENT"] = json.dumps(variables, separators=(",", ":"), ensure_ascii=False)
    if gateway.error_is_final:
        environment["OPENSHELL_NETWORK_RUNTIME_CAPABILITIES"] = "policy-dns-transparent-tcp"
    workload = command_variable(gateway, command if gateway.error_is_final else ["sleep", "infinity"], tty)
    binds = [f"{gateway.supervisor}:{SUPERVISOR}:ro,z", f"{gateway.token_path(sandbox_id)}:{_TOKEN}:ro,z"]
    config = {
        "Image": inspected["Id"],
        "User": "0",
        "WorkingDir": "/",
        "Entrypoint": [SUPERVISOR],
        "Cmd": ["--workdir", "/sandbox"],
        "Env": sorted([workload, *(f"{key}={value}" for key, value in environment.items())]),
        "Labels": {
            "openshell.ai/managed-by": "openshell",
            "openshell.ai/sandbox-id": sandbox_id,
            "openshell.ai/sandbox-name": name,
            "openshell.ai/sandbox-namespace": gateway.namespace,
            "openshell.ai/sandbox-workspace": "default",
        },
        # The stand-in reaches its supervisor through the engine, and a network is most of the cost of a start.
        "NetworkDisabled": True,
        "HostConfig": {
            **host_config,
            "Binds": binds,
            "CapAdd": ["SYS_ADMIN", "NET_ADMIN", "SYS_PTRACE", "SYSLOG"],
            "ExtraHosts": [f"host.docker.internal:{host_address}", f"host.openshell.internal:{host_address}"],
            "NetworkMode": gateway.namespace,
            "PidsLimit": 2048,
            "RestartPolicy": {"Name": "" if gateway.error_is_final else "unless-stopped"},
            "SecurityOpt": ["apparmor=unconfined", NO_SECCOMP],
        },
        "NetworkingConfig": {"EndpointsConfig": {gateway.namespace: {}}},
    }
    return client.create_container_from_config(config, name=f"openshell-default--{name}-{sandbox_id}")["Id"]
