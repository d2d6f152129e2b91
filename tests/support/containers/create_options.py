"""An example of every option of `docker create`, and a way to compare two containers that shares no code with ours."""

import json
import re
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
from support.containers.plain import IDLE, docker
from support.waiting import free_port

# These leave nothing in the container, or are tested by name elsewhere.
NOT_SETTINGS = {"--help", "--name", "--pull", "--quiet", "--disable-content-trust", "--rm"}


@dataclass(frozen=True)
class Example:
    """One use of an option. `needs` says what an engine may lack for it, and `alone` ones conflict with others."""

    flags: str
    needs: str = ""
    alone: bool = False

    @property
    def id(self):
        return re.sub(r"[^\w=.,]+", "-", self.flags).strip("-")[:60]


def _plain(text):
    return [Example(line.strip()) for line in text.strip().splitlines()]


def _alone(text):
    return [Example(line.strip(), alone=True) for line in text.strip().splitlines()]


EXAMPLES = [
    *_plain("""
        --add-host db:127.0.0.9
        --attach stderr
        --cap-add NET_ADMIN
        --cap-drop CHOWN
        --cgroup-parent /lifeboat-test
        --cgroupns private
        --cidfile {directory}/id
        --cpu-period 50000
        --cpu-quota 40000
        --cpu-shares 512
        --cpuset-cpus 0
        --cpuset-mems 0
        --device /dev/zero:/dev/nothing:r
        --device-cgroup-rule 'c 1:3 rwm'
        --device-read-bps {disk}:900mb
        --device-read-iops {disk}:90000
        --device-write-bps {disk}:900mb
        --device-write-iops {disk}:90000
        --dns 127.0.0.53
        --dns-option ndots:2
        --dns-search example.test
        --domainname example.test
        --entrypoint env
        --env A=1 --env EMPTY= --env 'ODD=a b="c"' --env A=2
        --env-file {directory}/pairs
        --expose 9000-9002/udp
        --group-add 44
        --health-cmd 'test -e /'
        --health-interval 1h
        --health-retries 7
        --health-start-period 2s
        --health-timeout 9s
        --hostname chosen
        --init
        --interactive
        --ipc private
        --isolation default
        --label team=night --label blank=
        --label-file {directory}/pairs
        --log-driver json-file
        --log-opt max-size=1m
        --memory 256m
        --memory-reservation 128m
        --memory 256m --memory-swap 300m
        --memory-swappiness 0
        --mount type=bind,source={directory},target=/bound,readonly,bind-propagation=rprivate
        --mount type=tmpfs,target=/mounted-tmpfs,tmpfs-size=1m,tmpfs-mode=700
        --mount source={name}-mounted,target=/mounted-volume,volume-nocopy,volume-label=a=b
        --mount target=/mounted-anonymous
        --network {network}
        --network {network} --ip {subnet}.9
        --network {network} --network-alias web
        --network {network} --link-local-ip 169.254.3.4
        --memory 256m --oom-kill-disable
        --oom-score-adj 100
        --pids-limit 300
        --platform linux
        --publish 127.0.0.1:{port}:80 --publish 127.0.0.1::81/udp
        --restart on-failure:3
        --runtime runc
        --security-opt no-new-privileges
        --shm-size 32m
        --stop-signal SIGTERM
        --stop-timeout 7
        --sysctl net.ipv4.ip_forward=0
        --tmpfs /scratch:size=1m,exec
        --tty
        --ulimit nofile=1024:2048 --ulimit nproc=4000:8000
        --user 998:44
        --userns host
        --volume {directory}/pairs:/etc/pairs:ro --volume {name}-named:/named --volume /anonymous
        --volume-driver local
        --volumes-from {peer}:ro
        --workdir /made/for/it
    """),
    *_alone("""
        --cpus 0.75
        --ipc host
        --ipc container:{peer}
        --log-driver none
        --network host
        --network none
        --network container:{peer}
        --no-healthcheck
        --pid host
        --pid container:{peer}
        --expose 80 --publish-all
        --restart always
        --restart unless-stopped
        --security-opt seccomp=unconfined
        --security-opt systempaths=unconfined
        --stop-timeout 0
        --user 998 --cap-drop ALL --cap-add KILL
        --uts host
    """),
    Example("--read-only"),
    Example("--annotation team=night", "API 1.43"),
    Example("--blkio-weight 300", "a kernel with block IO weights"),
    Example("--blkio-weight-device {disk}:300", "a kernel with block IO weights"),
    Example("--cpu-rt-period 100000", "a kernel with real-time groups"),
    Example("--cpu-rt-runtime 1", "a kernel with real-time groups"),
    Example("--gpus all", "a GPU", alone=True),
    Example("--health-cmd 'test -e /' --health-start-interval 3s --health-start-period 2s", "API 1.44"),
    Example("--kernel-memory 256m", "a client and a kernel that still have it"),
    Example("--link {peer}:db", "Docker", alone=True),
    Example("--mac-address 02:00:00:00:00:42", "a client as old as the engine, or API 1.44"),
    Example("--mount source={name}-peer,target=/part,volume-subpath=part", "API 1.45"),
    Example("--mount type=image,source={image},target=/image", "API 1.48"),
    Example("--network name={network},gw-priority=5,alias=web --network {network2}", "API 1.48", alone=True),
    Example("--network {network6} --ip6 {subnet6}9", "IPv6", alone=True),
    Example("--privileged", "an engine that holds every capability", alone=True),
    Example("--storage-opt size=1g", "a storage driver with quotas"),
    Example("--use-api-socket", "a client that has it", alone=True),
]


def options_in(examples):
    return {word for example in examples for word in example.flags.split() if word.startswith("--")}


def listed_options(help_text):
    return set(re.findall(r"^  (?:-\w, |    )(--[\w-]+)", help_text, re.MULTILINE))


class Surroundings(dict):
    """Create the networks, files and containers that an example names, on first use."""

    def __init__(self, box, directory):
        (directory / "pairs").write_text("FROM_FILE=1\n")
        super().__init__(name=box.name, image=box.image, directory=directory, port=free_port())

    def __missing__(self, key):
        self[key] = getattr(self, f"_{key}")()
        return self[key]

    def _peer(self):
        name = f"{self['name']}-peer"
        docker("run", "--detach", "--name", name, "--ipc=shareable", f"--volume={name}:/shared", self["image"], *IDLE)
        docker("exec", name, "mkdir", "/shared/part")
        return name

    def _disk(self):
        return f"/dev/{min(disk.name for disk in Path('/sys/block').iterdir())}"

    def _subnet(self):
        digits = bytes.fromhex(self["name"][-4:])
        return f"10.{128 + digits[0] // 2}.{digits[1]}"

    def _subnet6(self):
        return f"fd00:{self['name'][-4:]}::"

    def _new_network(self, suffix, *flags):
        docker("network", "create", *flags, name := f"{self['name']}-{suffix}")
        return name

    def _network(self):
        return self._new_network("a", "--subnet", f"{self['subnet']}.0/24")

    def _network2(self):
        return self._new_network("b")

    def _network6(self):
        return self._new_network("c", "--ipv6", "--subnet", f"{self['subnet6']}/64")

    def flags(self, *examples):
        words = [word for example in examples for word in shlex.split(example.flags.format_map(self))]
        # A network may be named only once.
        for position in reversed(range(len(words) - 1)):
            if words[position] == "--network" and words[position + 1] in words[:position]:
                del words[position : position + 2]
        return words

    def rejection(self, *examples, client=("docker",)):
        """Run the container, or else say why the engine would not."""
        cidfile = self["directory"] / "id"
        create = ["create", "--pull=never", "--name", self["name"], *self.flags(*examples), self["image"], *IDLE]
        for arguments in (create, ["start", self["name"]]):
            done = subprocess.run([*client, *map(str, arguments)], capture_output=True, text=True)
            if done.returncode:
                docker("rm", "--force", "--volumes", self["name"], check=False)
                cidfile.unlink(missing_ok=True)
                return " ".join(done.stderr.split())[:200]
        return None

    def run(self, example, **how):
        if rejection := self.rejection(example, **how):
            assert example.needs, rejection
            pytest.skip(f"this engine rejects it, and it needs {example.needs}: {rejection}")

    def run_together(self, examples):
        """Run one container with all the compatible examples, and return those."""
        accepted = []
        for example in examples:
            if not example.alone and not (example.needs and self.rejection(example)):
                accepted.append(example)
                if example.needs:
                    docker("rm", "--force", "--volumes", self["name"])
        rejection = self.rejection(*accepted)
        assert rejection is None, rejection
        return accepted


def leaves(value, name=""):
    """List every value in a JSON document, by its path."""
    if isinstance(value, dict) and value:
        return {path: leaf for key, item in value.items() for path, leaf in leaves(item, f"{name}/{key}").items()}
    return {name: value}


def settings(document, container_id, generated, unordered=""):
    """Return the leaves whose paths do not match `generated`, with the container's own ID taken out."""
    text = json.dumps(document).replace(container_id, "<id>").replace(container_id[:12], "<short id>")
    found = {path: leaf for path, leaf in leaves(json.loads(text)).items() if not re.fullmatch(generated, path, re.X)}
    for path, leaf in found.items():
        if isinstance(leaf, list) and re.fullmatch(unordered, path, re.X):
            found[path] = sorted(json.dumps(item, sort_keys=True) for item in leaf)
    return found
