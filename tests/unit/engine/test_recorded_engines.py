"""Newer Docker APIs, from what real engines replied and accepted. tests/record_replies.py records them."""

import json

import pytest
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.core.errors import Failure
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.engine import mac_addresses
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.engine.clone import Edits
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.engine.container import Container
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.engine.replacement import plan_replacement
from support.collection import CHECKOUT

CHOSEN = {"app-a": "02:00:00:00:00:0a", "app-b": "02:00:00:00:00:0b"}


class Recorded:
    """An engine whose data directory this user cannot read."""

    clones_mac_addresses = False
    root = "/nonexistent"

    def __init__(self, version):
        self.recording = json.loads((CHECKOUT / f"tests/samples/docker-api-{version}.json").read_text())
        self.api_version = tuple(map(int, version.split(".")))
        # They were recorded with a host name that the engine generated anew.
        kept = self.recording["stopped"]["Config"]["Hostname"]
        self.recording["request"]["Hostname"] = self.recording["created"]["Config"]["Hostname"] = kept

    def image(self, _reference):
        return self.recording["image"]

    def config_in_version(self, _container_id, _version):
        return self.recording["older_config"]

    def create(self, _name, body, platform):
        self.request, self.platform = body, platform

    def get(self, _container_id):
        return Container(self.recording["created"])

    def replacement(self):
        old = Container(self.recording["stopped"])
        edits = Edits(old.image_id, old.config["Image"], empty_volumes=["app-peer"], mac_addresses=CHOSEN)
        return plan_replacement(self, old, edits)


@pytest.mark.parametrize("version", ["1.45", "1.56"])
def test_the_create_request_matches_the_one_that_the_real_engine_accepted(version):
    engine = Recorded(version)
    replacement = engine.replacement()
    replacement.create("app")
    replacement.complete("new")
    assert engine.request == engine.recording["request"]
    assert engine.request["HostConfig"]["Annotations"] == {"team": "night"}
    assert engine.request["HostConfig"]["Mounts"][0]["VolumeOptions"]["Subpath"] == "part"
    assert engine.platform == {"1.45": None, "1.56": "linux/amd64"}[version]


def test_a_runtime_and_a_cdi_device_are_kept():
    (engine := Recorded("1.56")).replacement().create("app")
    settings = engine.request["HostConfig"]
    assert settings["Runtime"] == "nvidia"
    assert settings["DeviceRequests"][0]["DeviceIDs"] == ["nvidia.com/gpu=0"]


def test_a_mac_address_derived_from_the_ip_address_is_not_kept():
    engine = Recorded("1.45")
    assert mac_addresses.chosen(engine, Container(engine.recording["running"])) == CHOSEN


def test_a_random_mac_address_that_may_have_been_chosen_is_kept():
    engine = Recorded("1.56")
    running = Container(engine.recording["running"])
    assert mac_addresses.chosen(engine, running) == {**CHOSEN, "app-c": running.networks["app-c"]["MacAddress"]}
    del engine.recording["older_config"]["MacAddress"]
    assert "app-a" not in mac_addresses.chosen(engine, running)


@pytest.mark.parametrize("version", ["1.45", "1.56"])
def test_a_stopped_container_shows_only_its_main_mac_address(version):
    engine = Recorded(version)
    found = mac_addresses.chosen(engine, Container(engine.recording["stopped"]))
    assert found["app-a"] == CHOSEN["app-a"]
    assert found["app-b"] is None


@pytest.mark.parametrize(
    ("path", "named"),
    [
        ("NetworkSettings/Networks/app-a/MacAddress", "Networks.app-a.MacAddress"),
        ("NetworkSettings/Networks/app-b/MacAddress", "Networks.app-b.MacAddress"),
        ("NetworkSettings/Networks/app-c/GwPriority", "Networks.app-c.GwPriority"),
        ("HostConfig/Annotations", "HostConfig.Annotations"),
        ("HostConfig/DeviceRequests", "HostConfig.DeviceRequests"),
        ("HostConfig/Mounts/0/VolumeOptions/Subpath", "HostConfig.Mounts"),
        ("Config/Healthcheck/StartInterval", "Config.Healthcheck"),
        ("ImageManifestDescriptor/platform/architecture", "ImageManifestDescriptor.platform"),
    ],
)
def test_a_newer_setting_that_the_engine_drops_is_named(path, named):
    engine = Recorded("1.56")
    *steps, last = path.split("/")
    place = engine.recording["created"]
    for step in steps:
        place = place[int(step) if step.isdigit() else step]
    del place[last]
    with pytest.raises(Failure, match=f"differs from the original in {named}$"):
        engine.replacement().complete("new")
