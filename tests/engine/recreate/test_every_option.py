"""Every option of `docker create`, alone and all together, through three recreates."""

import re

import pytest
from support.containers.create_options import (
    EXAMPLES,
    NOT_SETTINGS,
    Surroundings,
    listed_options,
    options_in,
    settings,
)
from support.containers.plain import docker, inspect

# docs/settings.md lists these. The addresses and ports that were asked for are under IPAMConfig and PortBindings.
GENERATED = r"""
    /Created | /State/.* | /ExecIDs | /GraphDriver/Data/.*
    | /NetworkSettings/(SandboxID | SandboxKey | Ports/.*)
    | /NetworkSettings(/Networks/[^/]+)?/(EndpointID | IPAddress | GlobalIPv6Address | MacAddress)
"""
HEALTH = {"command": ["true"], "settle": 0}


def observed(box):
    found = inspect(box.name)
    # A volume that had no name, or was borrowed, is attached by name from then on.
    volumes = {mount["Destination"]: mount["Name"] for mount in found["Mounts"] if mount["Type"] == "volume"}
    binds = [bind.split(":") for bind in found["HostConfig"]["Binds"] or []]
    found["HostConfig"]["Binds"] = [bind for bind in binds if volumes.get(bind[1]) != bind[0]]
    for declared in found["HostConfig"].get("Mounts") or []:
        if declared["Type"] == "volume":
            declared.setdefault("Source", volumes[declared["Target"]])
            declared.setdefault("VolumeOptions", {})["NoCopy"] = "set if it is empty"
    for mount in found["Mounts"]:
        if mount["Type"] == "volume":
            mount["Mode"] = set(mount["Mode"].split(",")) <= {"", "z", "ro", "rw", "nocopy"} or mount["Mode"]
        if mount["Type"] == "image":
            mount["Source"] = "mounted for each container"
    found["Mounts"] = {mount["Destination"]: mount for mount in found["Mounts"]}
    # The host name that the first container got from its ID stays, and the engine makes an alias of it.
    if re.fullmatch("[0-9a-f]{12}", first := found["Config"]["Hostname"]):
        # With the host's UTS namespace the engine accepts none, and the workload never sees it.
        is_unused = found["HostConfig"]["UTSMode"] == "host"
        found["Config"]["Hostname"] = "unused" if is_unused else f"generated for {first[:11]}"
        for network in found["NetworkSettings"]["Networks"].values():
            for key in network.keys() & {"Aliases", "DNSNames"}:
                network[key] = [name for name in network[key] or [] if name not in (first, found["Id"][:12])]
    return settings(found, found["Id"], GENERATED, unordered=".*/(Aliases|DNSNames)")


def not_filled(box):
    """Return the volumes with `nocopy`, which an empty one gains and none may lose."""
    config = inspect(box.name)["HostConfig"]
    declared = {mount["Target"] for mount in config.get("Mounts") or [] if mount.get("VolumeOptions", {}).get("NoCopy")}
    return declared | {bind.split(":")[1] for bind in config["Binds"] or [] if "nocopy" in bind.rpartition(":")[2]}


def check_three_recreates(lifeboat, box, examples):
    before, ids, with_nocopy = observed(box), {box.id}, not_filled(box)
    for _ in range(3):
        ids.add(lifeboat.ok("sandbox_recreate", container_id=box.id, health=HEALTH)["transaction"]["new_id"])
        assert observed(box) == before
        assert not_filled(box) >= with_nocopy
        if "--mac-address" in options_in(examples):
            assert box.sh("cat /sys/class/net/eth0/address") == "02:00:00:00:00:42"
    assert len(ids) == 4


@pytest.mark.sweep
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.id)
def test_each_option_survives_recreates(lifeboat, box, tmp_path_factory, example):
    Surroundings(box, tmp_path_factory.mktemp("host")).run(example)
    check_three_recreates(lifeboat, box, [example])


def test_all_options_together_survive_recreates(lifeboat, box, tmp_path_factory):
    check_three_recreates(lifeboat, box, Surroundings(box, tmp_path_factory.mktemp("host")).run_together(EXAMPLES))


def test_every_option_has_an_example(client):
    listed = listed_options(docker("create", "--help"))
    assert len(listed) > 80
    lacking = listed - options_in(EXAMPLES) - NOT_SETTINGS
    assert not lacking, f"add an example of each to tests/support/containers/create_options.py: {docker('--version')}"
