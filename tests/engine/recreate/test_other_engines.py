"""The real engine behind a proxy that makes it look newer, older, or as if it dropped settings."""

import math

import pytest
from support.containers.plain import docker, inspect
from support.containers.rewriting import rewriting, speaking_only
from support.scenes import AT_ONCE

NEW = {"Level": 3}
# Where a setting stands in an inspect reply and in a request to create.
PLACES = {
    "Config.Unheard": (lambda found: found["Config"], lambda body: body),
    "HostConfig.Unheard": (lambda found: found["HostConfig"], lambda body: body["HostConfig"]),
    "Networks.bridge.Unheard": (
        lambda found: found["NetworkSettings"]["Networks"]["bridge"],
        lambda body: body["NetworkingConfig"]["EndpointsConfig"]["bridge"],
    ),
    "Unheard": (lambda found: found, None),
}


def give_original(proxy, old, place):
    add = rewriting(reply=lambda found: PLACES[place][0](found).update(Unheard=NEW))
    proxy.on(f"GET /containers/{old}/json", add, times=math.inf)


def rolled_back(lifeboat, box, proxy):
    before = box.outline()
    result = lifeboat.fails("settings-differ", "sandbox_recreate", container_id=before[1], health=AT_ONCE)
    assert [line for line in proxy.changes if line.endswith("/start")] == [f"POST /containers/{before[1]}/start"]
    assert box.outline() == before
    return result["msg"].partition("differs from the original in ")[2]


@pytest.mark.sweep
@pytest.mark.parametrize("place", list(PLACES)[:3])
def test_an_unknown_setting_is_carried(lifeboat, box, proxy, place):
    in_reply, in_request = PLACES[place]
    old, kept = box.run("--network=bridge"), {}
    give_original(proxy, old, place)

    def show(found):
        if found["Name"].startswith(f"/{box.name}"):
            in_reply(found).update(kept)

    proxy.on(
        "POST /containers/create", rewriting(request=lambda body: kept.update(Unheard=in_request(body)["Unheard"]))
    )
    proxy.on(r"GET /containers/\w{64}/json", rewriting(reply=show), times=math.inf)
    lifeboat.ok("sandbox_recreate", container_id=old, health=AT_ONCE)
    assert kept == {"Unheard": NEW}


@pytest.mark.sweep(share=2)
@pytest.mark.parametrize("place", PLACES)
def test_an_unknown_setting_that_the_engine_drops_is_named(lifeboat, box, proxy, place):
    give_original(proxy, box.run("--network=bridge"), place)
    assert rolled_back(lifeboat, box, proxy) == place


TAMPERING = {
    "HostConfig.CapDrop": lambda body: body["HostConfig"].pop("CapDrop"),
    "HostConfig.Privileged": lambda body: body["HostConfig"].update(Privileged=True),
    "HostConfig.PidsLimit": lambda body: body["HostConfig"].update(PidsLimit=301),
    "HostConfig.Binds": lambda body: body["HostConfig"].pop("Binds"),
    "Config.User": lambda body: body.update(User=""),
    "Config.Env.TOKEN": lambda body: body.update(Env=["TOKEN=another"]),
    "Config.Hostname": lambda body: body.pop("Hostname"),
    "Config.StopTimeout": lambda body: body.pop("StopTimeout"),
    "-net.Aliases": lambda body: body.pop("NetworkingConfig"),
}


@pytest.mark.sweep(share=2)
@pytest.mark.parametrize("field", TAMPERING)
def test_a_setting_that_the_engine_drops_or_alters_is_named(lifeboat, box, proxy, field):
    docker("network", "create", network := f"{box.name}-net")
    flags = "--cap-drop=CHOWN --pids-limit=300 --user=998 --env=TOKEN=hunter2 --hostname=chosen --stop-timeout=0"
    box.run(*flags.split(), "--volume=/data", "--network", network, "--network-alias=web")
    proxy.on("POST /containers/create", rewriting(request=TAMPERING[field]))
    named = rolled_back(lifeboat, box, proxy)
    assert field in named
    assert "hunter2" not in named


def pass_for(proxy, oldest, newest):
    """Return the API versions that are then asked for."""
    announce, asked_in = rewriting(reply=lambda found: found.update(MinAPIVersion=oldest, ApiVersion=newest)), set()
    proxy.on("^GET /version", announce, times=math.inf)
    proxy.on("", speaking_only(newest, asked_in), times=math.inf)
    return asked_in


def test_a_mac_address_that_cannot_be_seen_is_named_before_the_stop(lifeboat, box, proxy):
    docker("network", "create", network := f"{box.name}-second")
    docker("network", "connect", network, old := box.run("--network=bridge"))
    docker("stop", old)
    out_of_reach = rewriting(reply=lambda found: found.update(DockerRootDir="/nonexistent"), target=lambda _: "/info")
    proxy.on("^GET /info", out_of_reach, times=math.inf)
    pass_for(proxy, "1.24", "1.45")
    warned = lifeboat.ok("sandbox_recreate", container_id=old, check=True).warned
    assert f"a chosen MacAddress on {box.name}" in warned


@pytest.mark.parametrize(("oldest", "newest"), [("1.12", "1.41"), ("1.44", "1.56")])
def test_the_api_version_is_negotiated(lifeboat, box, proxy, oldest, newest):
    old, asked_in = box.run(), pass_for(proxy, oldest, newest)
    box.sh("echo kept > /sandbox/f")
    lifeboat.ok("sandbox_recreate", container_id=old, health={"command": ["true"], "settle": 0})
    assert asked_in == {newest}
    assert inspect(box.name)["Id"] != old
    assert box.sh("cat /sandbox/f") == "kept"
