"""The layers of a container in the containerd image store, from the engine's table of mounts."""

import pytest
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.engine.view.layers import parse_layers

ID = "ab" * 32
SNAPSHOTS = "/var/lib/containerd/snapshots"
UPPER = f"upperdir={SNAPSHOTS}/9/fs,workdir={SNAPSHOTS}/9/work"


def row(options, place=f"/var/lib/docker/rootfs/overlayfs/{ID}"):
    return f"612 29 0:71 / {place} rw,relatime shared:301 - overlay overlay rw,{options},uuid=on\n"


@pytest.mark.parametrize(
    "lowers",
    [
        f"lowerdir={SNAPSHOTS}/8/fs:{SNAPSHOTS}/2/fs",
        "lowerdir=8/fs:2/fs",
        f"lowerdir+={SNAPSHOTS}/8/fs,lowerdir+={SNAPSHOTS}/2/fs",
    ],
    ids=["absolute", "relative", "one-by-one"],
)
def test_the_writable_layer_comes_first(lowers):
    table = "29 1 254:0 / / rw shared:1 - ext4 /dev/vda rw\n" + row(f"{lowers},{UPPER}")
    assert parse_layers(table, "/var/lib/docker", ID) == [f"{SNAPSHOTS}/{number}/fs" for number in (9, 8, 2)]


def test_a_space_in_a_path_is_unescaped():
    table = row(r"lowerdir=/my\040disk/1/fs,upperdir=/my\040disk/2/fs", place=rf"/my\040disk/rootfs/{ID}")
    assert parse_layers(table, "/my disk", ID) == ["/my disk/2/fs", "/my disk/1/fs"]


@pytest.mark.parametrize("place", [f"/home/someone/{ID}", f"/var/lib/docker/rootfs/overlayfs/{'cd' * 32}"])
def test_an_overlay_elsewhere_or_of_another_container_is_ignored(place):
    assert parse_layers(row(f"lowerdir=/etc,{UPPER}", place), "/var/lib/docker", ID) == []
