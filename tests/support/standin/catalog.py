"""The gateway's side of creating and deleting sandboxes, and of their policies, providers, settings and services.

Policies, settings and services are only stored. Nothing enforces or serves them.
"""

import hashlib
import json
import re
import shutil
import uuid

import docker.errors
import yaml
from support.standin.container import create_container, write_token
from support.standin.records import EXISTS, INVALID, WRONG_STATE, Record, Refusal
from support.standin.sessions import ENGINE_ERRORS

_DEFAULT_POLICY = {
    "version": 1,
    "filesystem_policy": {
        "include_workdir": True,
        "read_only": ["/usr", "/lib", "/proc", "/dev/urandom", "/app", "/etc", "/var/log"],
        "read_write": ["/tmp", "/dev/null"],
    },
    "landlock": {"compatibility": "best_effort"},
}
_POLICY_KEYS = {*_DEFAULT_POLICY, "process", "network_policies", "network_middlewares"}
_SETTINGS = ("providers_v2_enabled", "ocsf_json_enabled", "agent_policy_proposals_enabled", "proposal_approval_mode")
# For these, a provider that is missing is left out without an error.
_PROVIDER_TYPES = {"anthropic", "claude", "codex", "generic", "github", "gitlab", "nvidia", "openai"}
_UNITS = {"": 1, "K": 10**3, "M": 10**6, "G": 10**9, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30}


class Catalog:
    def __init__(self, gateway, records, driver):
        self._gateway = gateway
        self.records = records
        self._driver = driver

    def create(self, name, labels, providers, policy, resources, **container):
        """Create a sandbox, and return the providers that were left out."""
        missing = self._missing(providers)
        providers = [provider for provider in dict.fromkeys(providers) if provider not in missing]
        policy = parse_policy(policy)
        host_config = self._host_config(resources)
        if len(name) > 19:
            raise Refusal(f"name exceeds maximum length ({len(name)} > 19)", INVALID)
        with self.records.changed:
            if self.records.find(name):
                raise Refusal(
                    f"sandbox '{name}' already exists\n\nhint: delete it first with: openshell sandbox delete <name>\n"
                    "      or use a different name"
                )
            sandbox_id = str(uuid.uuid4())
            digest = hashlib.sha256(write_token(self._gateway, sandbox_id)).hexdigest()
            record = Record(sandbox_id, name, digest, labels, policy, providers, variables=container["variables"])
            self.records.add(record)
        self._provision(record, host_config=host_config, **container)
        return missing

    def delete(self, name):
        record = self.records.require(name)
        self._driver.delete(record, self._gateway.record_lingers)
        shutil.rmtree(self._gateway.token_path(record.id).parent, ignore_errors=True)

    def describe(self, name):
        record = self.records.require(name)
        return {**record.row(), "policy_source": "sandbox", "revision": 1, "policy": self._effective(record)}

    def policy_text(self, name):
        return yaml.safe_dump(self._effective(self.records.require(name)))

    def policy(self, name, base):
        record = self.records.require(name)
        policy = record.policy if base else self._effective(record)
        report = {"scope": "sandbox", "sandbox": name, "status": "effective", "policy_source": "sandbox"}
        return {
            **report,
            "version": 1,
            "active_version": 1,
            "config_revision": 1,
            "hash": _hash(policy),
            "policy": policy,
        }

    def attached_providers(self, name):
        return [self.records.providers[provider] for provider in self.records.require(name).providers]

    def providers(self):
        return list(self.records.providers.values())

    def create_provider(self, name, kind, keys):
        if name in self.records.providers:
            raise Refusal("provider already exists", EXISTS)
        row = {"id": str(uuid.uuid4()), "name": name, "type": kind, "credential_keys": keys}
        self.records.providers[name] = {**row, "workspace": "default", "resource_version": 1}

    def delete_provider(self, name):
        if users := ", ".join(record.name for record in self.records.all() if name in record.providers):
            raise Refusal(f"provider '{name}' is attached to sandbox(es): {users}", WRONG_STATE)
        return self.records.providers.pop(name, None) is not None

    def settings(self, name):
        record = self.records.require(name)
        settings = {key: {"scope": "unset", "value": "<unset>"} for key in _SETTINGS}
        for scope, values in (("sandbox", record.settings), ("global", self.records.settings)):
            settings.update({key: {"scope": scope, "value": value} for key, value in values.items()})
        report = {"sandbox": name, "workspace": "default", "policy_source": "sandbox", "config_revision": 1}
        return {**report, "policy_hash": _hash(record.policy), "settings": settings}

    def set_setting(self, name, key, value):
        if key not in _SETTINGS:
            raise Refusal(f"unknown setting key '{key}'. Allowed keys: {', '.join(_SETTINGS)}")
        settings = self.records.require(name).settings if name else self.records.settings
        settings[key] = value
        return len(settings)

    def expose(self, name, service, port):
        self.records.require(name).services[service] = port

    def services(self, name):
        record = self.records.find(name)
        return record.services if record else {}

    def _missing(self, providers):
        missing = [name for name in providers if name not in self.records.providers]
        for name in missing:
            if name not in _PROVIDER_TYPES:
                raise Refusal(
                    f"provider '{name}' not found and '{name}' is not a recognized provider type. "
                    f"Create it first with `openshell provider create --type <type> --name {name}`"
                )
        return missing

    def _effective(self, record):
        """Return the policy in force, which can hold rules that `sandbox create` does not accept."""
        names = [f"_provider_{name}" for name in record.providers if self.records.providers[name]["type"] != "generic"]
        if not names or self.records.settings.get("providers_v2_enabled") != "true":
            return record.policy
        rules = {**record.policy.get("network_policies", {}), **{name: {"name": name} for name in names}}
        return {**record.policy, "network_policies": rules}

    def _provision(self, record, **container):
        try:
            self._gateway.client.start(create_container(self._gateway, record.name, record.id, **container))
        except docker.errors.ImageNotFound:
            problem = f"docker image '{container['image']}' is not present locally and image_pull_policy=Never"
            self.records.set_phase(record, "Error", f"ImagePullFailed: {problem}")
        except ENGINE_ERRORS as error:
            self.records.set_phase(record, "Error", f"ContainerCreateFailed: {error}")

    def _host_config(self, resources):
        settings = json.loads(resources["driver-config-json"] or "{}").get("docker", {})
        if resources["gpu"] is not None or settings.get("cdi_devices"):
            raise Refusal("docker GPU sandboxes require Docker CDI support.", WRONG_STATE)
        host_config = {"Mounts": [self._mount(**mount) for mount in settings.get("mounts", ())]}
        if cpu := resources["cpu"]:
            host_config["NanoCpus"] = int(cpu[:-1]) * 10**6 if cpu.endswith("m") else round(float(cpu) * 10**9)
        if memory := resources["memory"]:
            count, unit = re.fullmatch(r"(\d+)(\w*)", memory).groups()
            host_config["Memory"] = int(count) * _UNITS[unit]
        return host_config

    def _mount(self, type, target, source=None, read_only=True, size_bytes=None, mode=None, **_):
        if type == "tmpfs":
            options = {"SizeBytes": size_bytes, "Mode": mode}
            return {"Type": type, "Target": target, "TmpfsOptions": {k: v for k, v in options.items() if v is not None}}
        if type != "volume":
            raise Refusal(
                "docker bind mounts require enable_bind_mounts = true in [openshell.drivers.docker]", WRONG_STATE
            )
        try:
            self._gateway.client.inspect_volume(source)
        except docker.errors.NotFound:
            raise Refusal(f"docker volume '{source}' does not exist", WRONG_STATE) from None
        return {"Type": type, "Source": source, "Target": target, "ReadOnly": read_only}


def parse_policy(text):
    if text is None:
        return _DEFAULT_POLICY
    try:
        policy = yaml.safe_load(text)
    except yaml.YAMLError:
        policy = None
    if not isinstance(policy, dict) or "version" not in policy or policy.keys() - _POLICY_KEYS:
        raise Refusal("failed to parse sandbox policy YAML")
    for key in policy.get("network_policies", ()):
        if key.startswith("_provider_"):
            raise Refusal(f"network_policies key '{key}' uses reserved '_provider_' prefix", INVALID)
    return policy


def _hash(policy):
    return hashlib.sha256(json.dumps(policy, sort_keys=True).encode()).hexdigest()
