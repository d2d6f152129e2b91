from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.engine.container import Container
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.openshell.creation import differences


def container(**settings):
    return Container({"Id": "a" * 64, "Image": "sha256:b", "Config": {}, "Mounts": [], "HostConfig": settings})


def test_a_rebuilt_sandbox_may_differ_in_the_defaults_of_a_newer_engine_and_in_nothing_else():
    old = container(MaskedPaths=["/proc/kcore"], CgroupnsMode="host", Memory=1)
    assert differences(old, container(MaskedPaths=["/proc/kcore", "/proc/interrupts"], Memory=1)) == []
    assert differences(old, container(MaskedPaths=["/proc/kcore"], Memory=2)) == ["Memory"]
