"""The GPU guard's verdicts on generated CDI files, against Docker, which reads them with the real CDI library."""

import json
import random
import shlex

import yaml
from support.machine.image import image_of, native_architecture
from support.machine.machines import Quick
from support.machine.site import Site
from support.machine.workloads import Plain, install_programs

CASES = 80
_SET_UP = """
printf '#!/bin/sh\\necho 0, GPU-0, 610.43.02, 1000, 0, Test GPU\\n' > /usr/bin/nvidia-smi; chmod 755 /usr/bin/nvidia-smi
mkdir -p /etc/cdi /run/cdi /etc/docker; mknod /dev/nvidia0 c 1 3; touch /usr/lib/libthere.so
mount -t tmpfs none /proc/driver; mkdir /proc/driver/nvidia
echo 'NVRM version: Test Module 610.43.02' > /proc/driver/nvidia/version
echo '{"features": {"cdi": true}}' > /etc/docker/daemon.json; systemctl restart docker
"""
_NUMBERS = {"major": 1, "minor": 3}
_GOOD_EDITS = [
    {"env": ["A=1"]},
    {"deviceNodes": [{"path": "/dev/nvidia0"}]},
    {"deviceNodes": [{"path": "/dev/nvidia0", **_NUMBERS}]},
    {"deviceNodes": [{"path": "/dev/gone", "hostPath": "/dev/nvidia0"}]},
    {"deviceNodes": [{"path": "/dev/gone", "type": "c", **_NUMBERS}]},
    {"mounts": [{"hostPath": "/usr/lib/libthere.so", "containerPath": "/lib.so", "options": ["bind", "ro"]}]},
    {"mounts": [{"hostPath": "tmpfs", "containerPath": "/scratch", "type": "tmpfs"}]},
    {"hooks": [{"hookName": "createContainer", "path": "/usr/bin/true"}]},
]
_BAD_EDITS = [
    {"deviceNodes": [{"path": "/dev/gone"}]},
    {"deviceNodes": [{"path": "/dev/gone", **_NUMBERS}]},
    {"deviceNodes": [{"path": "/dev/gone", "type": "c"}]},
    {"deviceNodes": [{"path": "/dev/nvidia0", "hostPath": "/dev/gone"}]},
    {"mounts": [{"hostPath": "/usr/lib/libgone.so", "containerPath": "/lib.so", "options": ["bind"]}]},
    {"hooks": [{"hookName": "createContainer", "path": "/usr/bin/gone"}]},
]
# The library drops a whole file for any of these.
_INVALID = [
    lambda spec: spec.update(cdiVersion="9.0.0"),
    lambda spec: spec.pop("cdiVersion"),
    lambda spec: spec.update(unknownField=1),
    lambda spec: spec["devices"].append(spec["devices"][0]),
    lambda spec: spec["devices"].append({"name": "1", "containerEdits": {}}),
    lambda spec: spec["devices"].append({"name": "1", "containerEdits": {"env": ["no value"]}}),
]


def generate_files(dice, kind, share_invalid):
    """Yield the path and text of each file that defines devices of this kind."""

    def edits():
        return dice.choice(_BAD_EDITS if dice.random() < 0.15 else _GOOD_EDITS)

    for number in range(dice.choice([1, 1, 1, 2, 2, 3])):
        devices = [{"name": "0" if dice.random() < 0.9 else "other", "containerEdits": edits()}]
        spec = {"cdiVersion": "0.6.0", "kind": f"nvidia.com/{kind}", "devices": devices, "containerEdits": edits()}
        if dice.random() < share_invalid:
            dice.choice(_INVALID)(spec)
        suffix = dice.choice(["json", "yaml"] * 6 + ["yml"])
        text = json.dumps(spec) if suffix == "json" else yaml.safe_dump(json.loads(json.dumps(spec)))
        yield (
            f"{dice.choice(['/etc', '/run'])}/cdi/{kind}-{number}.{suffix}",
            text if dice.random() < 0.95 else f"{text}}}",
        )


def write(machine, files):
    machine.sh("\n".join(f"echo {shlex.quote(text)} > {path}" for path, text in files.items()))


def test_a_gpu_is_called_unavailable_exactly_if_docker_could_not_restart_the_container(directory, request):
    dice = random.Random(request.config.option.seed)
    with Quick(image_of(native_architecture()), directory) as machine:
        install_programs(machine)
        machine.boot()
        machine.sh(_SET_UP)
        Plain(machine).create()
        # An older Docker does not say which files it has rejected.
        share_invalid = 0.15 if machine.sh("docker version --format '{{.Server.Version}}'") >= "28.2" else 0
        files = {kind: dict(generate_files(dice, kind, share_invalid)) for kind in map("gpu{}".format, range(CASES))}
        good = [{"name": "0", "containerEdits": _GOOD_EDITS[0]}]
        specs = {kind: {"cdiVersion": "0.6.0", "kind": f"nvidia.com/{kind}", "devices": good} for kind in files}
        write(machine, {f"/etc/cdi/{kind}.json": json.dumps(spec) for kind, spec in specs.items()})
        for kind in files:
            machine.sh(f"docker run -d --name={kind} --network=none --device=nvidia.com/{kind}=0 notes:good sleep 9999")
        machine.sh("rm /etc/cdi/*")
        for each in files.values():
            write(machine, each)

        Site(machine).attempt("status", lifeboat_names=list(files), lifeboat_report_dir=directory)
        (host,) = json.loads((directory / "report.json").read_text())["hosts"]
        verdicts = {each["name"]: each["notes"] for each in host["sandboxes"]}
        restarts = {kind: machine.attempt(f"docker restart -t0 {kind}").returncode == 0 for kind in files}
    print(f"Docker restarted {sum(restarts.values())} of {CASES}")
    assert set(restarts.values()) == {True, False}
    wrong = {
        kind: (verdicts[kind], files[kind])
        for kind in files
        if restarts[kind] == ("gpu-unavailable" in str(verdicts[kind]))
    }
    assert not wrong, json.dumps(wrong, indent=1)
