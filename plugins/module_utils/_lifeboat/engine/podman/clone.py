"""Derive a replacement from Podman's record of a container, and compare the result's record with it. No I/O."""

from __future__ import annotations

import copy
import json
from collections.abc import Iterator, Mapping
from typing import Any

from ..clone import Edits, edited_env, env_map
from ..container import Container

Record = dict[str, Any]

# Keys of a record that a request takes under the same name, and under another.
_SAME = (
    *("command", "stdin", "labels", "timeout", "restart_policy", "sdnotifyMode", "timezone", "umask", "volatile"),
    *("passwd_entry", "group_entry", "chroot_directories", "privileged", "user", "groups", "label_nested"),
    *("network_options", "healthLogDestination", "healthMaxLogCount", "healthMaxLogSize", "gpus"),
)
_RENAMED = {
    **dict(zip(_SAME, _SAME)),
    "CreateCommand": "containerCreateCommand",
    "Dependencies": "dependencyContainers",
    "HostUsers": "hostusers",
    "RawImageName": "raw_image_name",
    "UseImageHosts": "use_image_hosts",
    "UseImageResolvConf": "use_image_resolve_conf",
    "baseHostsFile": "base_hosts_file",
    "cgroupParent": "cgroup_parent",
    "cgroupsMode": "cgroups_mode",
    "createWorkingDir": "create_working_dir",
    "dnsOption": "dns_option",
    "dnsSearch": "dns_search",
    "dnsServer": "dns_server",
    "healthcheck": "healthconfig",
    "healthcheck_on_failure_action": "health_check_on_failure_action",
    "hostsAdd": "hostadd",
    "labelopts": "selinux_opts",
    "newPortMappings": "portmappings",
    "passwd": "manage_password",
    "readWriteTmpfs": "read_write_tmpfs",
    "restart_retries": "restart_tries",
    "runtime": "oci_runtime",
    "shmSizeSystemd": "shm_size_systemd",
    "startupHealthCheck": "startupHealthConfig",
    "stopSignal": "stop_signal",
    "storageOpts": "storage_opts",
    "useImageHostname": "use_image_hostname",
}
# Copied by the functions below, or derived from what they copy.
_TRANSLATED = (
    *("rootfsImageID", "entrypoint", "stopTimeout", "systemd", "shmSize", "NoShm", "NOShmShare", "namedVolumes"),
    *("userVolumes", "ctrImageVolumes", "secrets", "secret_env", "device_host_src", "cdiDevices", "mountAllDevices"),
    *("createNetNS", "networkMode", "newNetworks", "postConfigureNetNS", "netNsCtr", "ipcNsCtr", "pidNsCtr"),
    *("utsNsCtr", "userNsCtr", "cgroupNsCtr", "idMappingsOptions", "addCurrentUserPasswdEntry", "noCgroups"),
    *("exposedPorts", "orderedNetworks", "logLabels"),
    *("logDriver", "logPath", "logSize", "logTag", "conmonPidFile", "cgroupManager", "spec.hostname"),
    *("spec.annotations", "spec.mounts", "spec.root.path", "spec.root.readonly"),
    *(f"spec.process.{key}" for key in ("args", "env", "cwd", "terminal", "user", "capabilities", "rlimits")),
    *(f"spec.process.{key}" for key in ("oomScoreAdj", "noNewPrivileges", "apparmorProfile")),
    *(f"spec.linux.{key}" for key in ("sysctl", "resources", "namespaces", "devices", "seccomp", "personality")),
    *(f"spec.linux.{key}" for key in ("maskedPaths", "readonlyPaths", "uidMappings", "gidMappings", "intelRdt")),
    "spec.linux.rootfsPropagation",
)
# What Podman generates for each container.
_GENERATED = (
    *("id", "name", "lockID", "createdTime", "rootfsImageName", "staticDir", "ShmDir", "mounts", "secretsPath"),
    *("ProcessLabel", "MountLabel", "spec.ociVersion", "spec.process.selinuxLabel", "spec.linux.mountLabel"),
)
# What a later Podman fills in, where an earlier one had no such setting.
_NEWER = ("healthLogDestination", "healthMaxLogCount", "healthMaxLogSize", "sdnotifyMode", "spec.annotations.")
_MASKED_BY_DEFAULT = (
    *(f"/proc/{name}" for name in ("acpi", "kcore", "keys", "latency_stats", "sched_debug", "scsi", "interrupts")),
    *(f"/proc/{name}" for name in ("timer_list", "timer_stats", "asound", "bus", "fs", "irq", "sys", "sysrq-trigger")),
    *("/sys/firmware", "/sys/fs/selinux", "/sys/dev/block", "/sys/devices/virtual/powercap"),
)
_SIGNALS = {"HUP": 1, "INT": 2, "QUIT": 3, "KILL": 9, "USR1": 10, "USR2": 12, "TERM": 15, "WINCH": 28, "RTMIN+3": 37}
_INIT_PATHS = ("/run/podman-init", "/dev/init")
_ANNOTATION = "io.podman.annotations."


def uncopyable_settings(record: Record) -> list[str]:
    """Return the settings of a container that no request is known to reproduce."""
    known = {*_RENAMED, *_TRANSLATED, *_GENERATED, "pid_file"}
    names = {name for name, value in _fields(record) if value and name not in known}
    if record["id"] not in (record.get("pid_file") or record["id"]):
        names.add("pid_file")
    if (record.get("idMappingsOptions") or {}).get("AutoUserNs"):
        # The replacement would be given other IDs than those that own the volumes' files.
        names.add("userns=auto")
    return sorted(names)


class PodmanClone:
    """The intended settings of a replacement.

    The image arguments are the `Config` of the original's image and of the wanted one.
    """

    def __init__(
        self, old: Container, record: Record, edits: Edits, old_image: Mapping[str, Any], new_image: Mapping[str, Any]
    ) -> None:
        self._old = old
        self._edits = edits
        self._upgrade = edits.image_id != old.image_id
        self._record = copy.deepcopy(record)
        self._record["rootfsImageID"] = edits.image_id.removeprefix("sha256:")
        self._process = self._record["spec"]["process"]
        # Prefixes of the names of settings that the new image decides.
        self._left_to_image: list[str] = []
        if self._upgrade:
            self._swap_image_defaults(old_image, new_image)
        self._process["env"] = edited_env(self._process.get("env"), {**self._keep_hostname(), **edits.env})

    def _keep_hostname(self) -> dict[str, str]:
        """Keep a generated host name, since workloads name their data after it. Return the variable to set for it."""
        record = self._record
        is_shared = _namespace(record, "uts")["nsmode"] != "private" or _namespace(record, "net")["nsmode"] == "host"
        if record["spec"].get("hostname") or is_shared:
            return {}
        record["spec"]["hostname"] = name = record["id"][:12]
        return {} if "HOSTNAME" in env_map(self._process.get("env")) else {"HOSTNAME": name}

    def _swap_image_defaults(self, old: Mapping[str, Any], new: Mapping[str, Any]) -> None:
        """Replace what the record inherited from the old image with the new image's defaults."""
        record, process = self._record, self._process
        own_env = [entry for entry in process.get("env") or [] if entry not in (old.get("Env") or [])]
        process["env"] = list({**env_map(new.get("Env")), **env_map(own_env)}.values())
        own_labels = (record.get("labels") or {}).items() - (old.get("Labels") or {}).items()
        record["labels"] = {**(new.get("Labels") or {}), **dict(own_labels)}
        if process["cwd"] == (old.get("WorkingDir") or "/"):
            process["cwd"] = new.get("WorkingDir") or "/"
        if (record.get("entrypoint") or []) == (old.get("Entrypoint") or []):
            record["entrypoint"] = new.get("Entrypoint")
            if (record.get("command") or []) == (old.get("Cmd") or []):
                record["command"] = new.get("Cmd")
        if (record.get("user") or "") == (old.get("User") or ""):
            record["user"] = new.get("User")
            self._left_to_image += [f"spec.process.capabilities.{kind}" for kind in ("effective", "permitted")]
            self._left_to_image += [f"spec.process.capabilities.{kind}" for kind in ("ambient", "inheritable")]
        signal = str(old.get("StopSignal") or "TERM").removeprefix("SIG")
        inherited = {"healthcheck": old.get("Healthcheck"), "stopSignal": _SIGNALS.get(signal, signal)}
        for key, value in inherited.items():
            if _is_default(record.get(key), value):
                record.pop(key, None)
                self._left_to_image.append(key)
        for port, _separator, protocol in (name.partition("/") for name in old.get("ExposedPorts") or {}):
            if (record.get("exposedPorts") or {}).get(port) == [protocol]:
                del record["exposedPorts"][port]
        record["RawImageName"] = self._edits.image_name
        self._left_to_image += [
            "spec.process.args",
            *(f"exposedPorts.{port}" for port in new.get("ExposedPorts") or {}),
        ]
        mounted = record.get("userVolumes") or []
        self._left_to_image += [f"namedVolumes.{path}" for path in new.get("Volumes") or {} if path not in mounted]

    def request(self, name: str) -> dict[str, Any]:
        """Return the body of a call to libpod's own `containers/create`."""
        record, spec, process = self._record, self._record["spec"], self._process
        log_path = record.get("logPath") or ""
        return {
            **{_RENAMED[key]: value for key, value in record.items() if key in _RENAMED},
            "name": name,
            "image": self._edits.image_name,
            "image_volume_mode": "anonymous" if self._upgrade else "ignore",
            # Left out, these would be the image's or the defaults.
            "entrypoint": record.get("entrypoint") or [],
            "stop_timeout": record.get("stopTimeout", 0),
            "umask": record.get("umask", ""),
            "unsetenvall": True,
            "httpproxy": False,
            "env": dict(entry.partition("=")[::2] for entry in process["env"]),
            "secret_env": {variable: secret["name"] for variable, secret in (record.get("secret_env") or {}).items()},
            "work_dir": process["cwd"],
            "terminal": process.get("terminal"),
            "annotations": spec.get("annotations"),
            "systemd": "always" if record.get("systemd") else "false",
            "conmon_pid_file": "" if record["id"] in record["conmonPidFile"] else record["conmonPidFile"],
            "log_configuration": {
                "driver": record["logDriver"],
                "path": "" if record["id"] in log_path else log_path,
                "size": record.get("logSize"),
                "options": {"tag": record["logTag"]} if record.get("logTag") else None,
                "labels": record.get("logLabels"),
            },
            **_mounts(record),
            **_resources(record),
            **_security(record, self._old),
            **_namespaces(record),
            **_network(record),
        }

    def differences(self, new: Record) -> list[str]:
        """Return the names, never the values, of the settings in which `new` is not as intended."""
        wanted, found = _flatten(self._record), _flatten(new)
        differing = (name for name in {*wanted, *found} if wanted.get(name) != found.get(name))
        intended = (name for name in differing if not name.startswith(tuple(self._left_to_image)))
        return sorted(name for name in intended if name in wanted or not name.startswith(_NEWER))


def _is_default(value: Any, default: Any) -> bool:
    if isinstance(value, dict):
        # Podman fills in the times that an image's health check leaves out.
        return bool(default) and default.items() <= value.items()
    return str(value) == str(default)


def _mounts(record: Record) -> dict[str, Any]:
    mounts = {mount["destination"]: mount for mount in copy.deepcopy(record["spec"].get("mounts") or [])}
    chosen = [mounts[path] for path in record.get("userVolumes") or [] if path in mounts and path not in _INIT_PATHS]
    for mount in chosen:
        if mount["type"] == "tmpfs" and "tmpcopyup" not in mount["options"]:
            mount["options"].append("notmpcopyup")
    init = next((mounts[path]["source"] for path in _INIT_PATHS if path in mounts), "")
    return {
        "mounts": chosen,
        "volumes": [
            {"Name": volume["volumeName"], "Dest": volume["dest"], "Options": volume.get("options"), **_subpath(volume)}
            for volume in record.get("namedVolumes") or []
        ],
        "image_volumes": [
            {"Source": image["source"], "Destination": image["dest"], "ReadWrite": image.get("rw"), **_subpath(image)}
            for image in record.get("ctrImageVolumes") or []
        ],
        "secrets": [
            {"Source": secret["name"], **{key: secret.get(key) for key in ("Target", "UID", "GID", "Mode")}}
            for secret in record.get("secrets") or []
        ],
        "init": bool(init),
        "init_path": init,
        "read_only_filesystem": record["spec"]["root"].get("readonly"),
        "rootfs_propagation": record["spec"]["linux"].get("rootfsPropagation"),
    }


def _subpath(volume: Mapping[str, Any]) -> dict[str, Any]:
    return {"SubPath": volume.get("SubPath") or volume.get("subPath")}


def _resources(record: Record) -> dict[str, Any]:
    process, linux = record["spec"]["process"], record["spec"]["linux"]
    limits = dict(linux.get("resources") or {})
    # First comes a rule that denies all, then one for each device, and then the user's.
    rules = (limits.pop("devices", None) or [])[1 + len(linux.get("devices") or []) :]
    devices = [device["path"] for device in record.get("device_host_src") or []]
    ulimits = [{**limit, "type": limit["type"].removeprefix("RLIMIT_").lower()} for limit in process.get("rlimits", ())]
    return {
        "resource_limits": limits,
        "device_cgroup_rule": rules,
        "devices": [{"path": path} for path in [*devices, *(record.get("cdiDevices") or [])]],
        # Podman 4 adds limits of its own to an empty list.
        "r_limits": ulimits or None,
        "oom_score_adj": process.get("oomScoreAdj"),
        "sysctl": linux.get("sysctl"),
        "personality": linux.get("personality"),
        "intelRdt": linux.get("intelRdt"),
    }


def _security(record: Record, old: Container) -> dict[str, Any]:
    spec = record["spec"]
    process, linux = spec["process"], spec["linux"]
    annotations = spec.get("annotations") or {}
    masked = [*(linux.get("maskedPaths") or []), *(linux.get("readonlyPaths") or [])]
    cgroup: Record = next((mount for mount in spec["mounts"] if mount["destination"] == "/sys/fs/cgroup"), {})
    unmask = [path for path in _MASKED_BY_DEFAULT if path not in masked] if masked else ["ALL"]
    # Only what was added by name reaches a user other than root, even if it is among the defaults.
    added = {*(old.host_config.get("CapAdd") or []), *((process.get("capabilities") or {}).get("ambient") or [])}
    return {
        "cap_add": [] if record.get("privileged") else sorted({name.removeprefix("CAP_") for name in added}),
        "cap_drop": [] if record.get("privileged") else old.host_config.get("CapDrop"),
        "no_new_privileges": process.get("noNewPrivileges"),
        "apparmor_profile": annotations.get(f"{_ANNOTATION}apparmor") or process.get("apparmorProfile"),
        "seccomp_profile_path": annotations.get(f"{_ANNOTATION}seccomp")
        or ("" if linux.get("seccomp") else "unconfined"),
        "mask": [path for path in masked if path not in _MASKED_BY_DEFAULT],
        "unmask": [*unmask, "/sys/fs/cgroup"] if "rw" in cgroup.get("options", ()) else unmask,
    }


def _namespace(record: Record, kind: str, own: str = "private") -> dict[str, str]:
    """Return the request for one namespace. `own` is the mode to use if the container has one of its own."""
    if other := record.get(f"{kind}NsCtr"):
        return {"nsmode": "container", "value": other}
    for listed in record["spec"]["linux"].get("namespaces") or []:
        if listed["type"] == {"net": "network"}.get(kind, kind):
            return {"nsmode": "path", "value": listed["path"]} if listed.get("path") else {"nsmode": own}
    return {"nsmode": "host"}


def _own_ipc_mode(record: Record) -> str:
    if record.get("NoShm"):
        return "none"
    return "private" if record.get("NOShmShare") else "shareable"


def _namespaces(record: Record) -> dict[str, Any]:
    request: dict[str, Any] = {f"{kind}ns": _namespace(record, kind) for kind in ("pid", "uts", "cgroup", "user")}
    request["ipcns"] = _namespace(record, "ipc", _own_ipc_mode(record))
    if request["ipcns"]["nsmode"] in ("private", "shareable"):
        request["shm_size"] = record.get("shmSize")
    # On the host's network it takes the host's name unasked, and only one that was asked for is in the environment.
    is_on_host_network = _namespace(record, "net")["nsmode"] == "host"
    has_hosts_name = is_on_host_network and "HOSTNAME" not in env_map(record["spec"]["process"]["env"])
    if request["utsns"]["nsmode"] == "private" and not has_hosts_name:
        request["hostname"] = record["spec"].get("hostname")
    if request["userns"]["nsmode"] == "private":
        request["idmappings"] = record["idMappingsOptions"]
    if record.get("addCurrentUserPasswdEntry"):
        options = (record["spec"].get("annotations") or {}).get(f"{_ANNOTATION}userns", "").partition(":")[2]
        request["userns"] = {"nsmode": "keep-id", "value": options}
    return request


def _network(record: Record) -> dict[str, Any]:
    own = record.get("networkMode", "bridge").partition(":")[0] if record.get("createNetNS") else "none"
    # Podman 6 keeps them as a list, in the order in which it sets them up.
    ordered = {options.pop("name"): options for options in copy.deepcopy(record.get("orderedNetworks") or [])}
    networks = ordered or copy.deepcopy(record.get("newNetworks") or {})
    for options in networks.values():
        aliases = options.get("aliases") or []
        # Podman appends the short ID, and from version 5 on the host name after it.
        if record["id"][:12] in aliases[:-1] and aliases[-1] == record["spec"].get("hostname"):
            aliases.pop()
        options["aliases"] = [alias for alias in aliases if alias != record["id"][:12]]
    return {
        "netns": _namespace(record, "net", own),
        "Networks": networks,
        "networkOrder": list(ordered) or None,
        "publish_image_ports": (record["spec"].get("annotations") or {}).get(f"{_ANNOTATION}publish-all") == "TRUE",
        "expose": {port: ",".join(protocols) for port, protocols in (record.get("exposedPorts") or {}).items()},
    }


def _fields(record: Record, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the record's settings, with those of the OCI spec under dotted names."""
    for key, value in record.items():
        if prefix + key in ("spec", "spec.process", "spec.linux", "spec.root"):
            yield from _fields(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _flatten(record: Record) -> dict[str, Any]:
    """Return the settings as one mapping from dotted names to comparable values."""
    flat = dict(_fields(json.loads(json.dumps(record).replace(record["id"], "its ID"))))
    flat["spec.process.env"] = env_map(flat.get("spec.process.env"))
    # The profile is read from its file again, and the options of /dev are not the user's.
    flat["spec.linux.seccomp"] = bool(flat.get("spec.linux.seccomp"))
    flat["spec.mounts"] = {
        mount["destination"]: mount for mount in flat["spec.mounts"] if mount["destination"] != "/dev"
    }
    flat["namedVolumes"] = {
        volume["dest"]: [volume["volumeName"], sorted(volume.get("options") or []), _subpath(volume)]
        for volume in flat.get("namedVolumes") or []
    }
    for key in ("secrets", "userVolumes", "Dependencies", "spec.process.rlimits", "spec.linux.namespaces"):
        flat[key] = _as_set(flat.get(key))
    for key in ("spec.linux.maskedPaths", "spec.linux.readonlyPaths", "newPortMappings"):
        flat[key] = _as_set(flat.get(key))
    flat["idMappingsOptions"] = {key: (flat.get("idMappingsOptions") or {}).get(key) for key in ("UIDMap", "GIDMap")}
    flat["secret_env"] = {variable: secret["name"] for variable, secret in (flat.get("secret_env") or {}).items()}
    flat["spec.process.capabilities"] = {
        kind: _as_set(names) for kind, names in (flat.get("spec.process.capabilities") or {}).items()
    }
    network = _network(record)
    flat["newNetworks"] = {
        name: {**options, "aliases": _as_set(options["aliases"])} for name, options in network["Networks"].items()
    }
    # Podman 6 orders the networks of an earlier version's container by name.
    flat["orderedNetworks"] = network["networkOrder"] or sorted(network["Networks"])
    exposed = {f"{port}/{kind}" for port, kinds in (flat.get("exposedPorts") or {}).items() for kind in kinds}
    for mapping in record.get("newPortMappings") or []:
        exposed -= {f"{mapping['container_port'] + step}/{mapping['protocol']}" for step in range(mapping["range"])}
    flat["exposedPorts"] = dict.fromkeys(exposed, True)
    # It only repeats the mounts' paths.
    del flat["userVolumes"]
    named: Record = {}
    for name, value in flat.items():
        if name in _GENERATED:
            continue
        if isinstance(value, dict):
            named.update({f"{name}.{key}": [item] for key, item in value.items()})
        else:
            named[name] = value
    return {name: value for name, value in named.items() if value and value != [None] and value != [[]]}


def _as_set(items: list[Any] | None) -> list[str]:
    return sorted({json.dumps(item, sort_keys=True) for item in items or []})
