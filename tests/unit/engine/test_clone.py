"""Cloning settings that the test engine cannot run, or does not know."""

import copy

import pytest
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.engine.clone import Clone, Edits
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.engine.container import Container

ORIGINAL = {
    "Id": "a" * 64,
    "Image": "sha256:1",
    "Config": {"Hostname": "a" * 12, "Image": "app", "Env": ["TOKEN=hunter2"], "FromTheFuture": {"on": True}},
    "HostConfig": {
        "NetworkMode": "net",
        "Runtime": "nvidia",
        "DeviceRequests": [{"Driver": "cdi", "DeviceIDs": ["nvidia.com/gpu=all"]}, {"Count": -1}],
        "MemorySwappiness": 0,
        "AlsoFromTheFuture": 3,
    },
    "State": {"StartedAt": "0001-01-01T00:00:00Z"},
    "Mounts": [],
    "NetworkSettings": {"Networks": {"net": {"EndpointID": "e", "Aliases": ["web", "a" * 12], "GwPriority": 5}}},
}


@pytest.fixture
def clone():
    return Clone(Container(copy.deepcopy(ORIGINAL)), Edits("sha256:1", "app"), {}, {})


def as_created(body):
    config = {key: value for key, value in body.items() if key not in ("HostConfig", "NetworkingConfig")}
    networks = {"Networks": body["NetworkingConfig"]["EndpointsConfig"]}
    created = {"Id": "b" * 64, "Config": config, "HostConfig": body["HostConfig"]}
    return copy.deepcopy({**ORIGINAL, **created, "NetworkSettings": networks})


def test_gpus_and_unknown_settings_are_copied(clone):
    body = clone.create_body()
    assert body["FromTheFuture"] == {"on": True}
    assert ORIGINAL["HostConfig"].items() <= body["HostConfig"].items()
    assert body["NetworkingConfig"]["EndpointsConfig"] == {"net": {"Aliases": ["web"], "GwPriority": 5}}
    assert clone.differences(Container(as_created(body))) == []


@pytest.mark.parametrize(
    ("section", "key", "named"),
    [
        *(("HostConfig", key, f"HostConfig.{key}") for key in ORIGINAL["HostConfig"]),
        ("Config", "FromTheFuture", "Config.FromTheFuture"),
        ("Config", "Env", "Config.Env.TOKEN"),
    ],
)
def test_a_setting_that_the_engine_drops_is_named(clone, section, key, named):
    created = as_created(clone.create_body())
    del created[section][key]
    assert clone.differences(Container(created)) == [named]
