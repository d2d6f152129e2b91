"""With no GPU at hand, /dev/zero plays its node, and a script plays nvidia-smi."""

import pytest
from support.containers.images import build_image
from support.containers.plain import IDLE, inspect
from support.scenes import AT_ONCE

NVIDIA_SMI = (
    "#!/bin/sh\ntest -c /dev/nvidia0 && test ! -e /etc/old-driver && echo 'GPU 0: Make-believe (UUID: GPU-1)'\n"
)


@pytest.fixture(scope="module")
def gpu_image(client, image_tag):
    return build_image(client, image_tag("gpu"), files={"/usr/bin/nvidia-smi": (NVIDIA_SMI, 0o755)})


def test_requests_for_gpus_are_kept(lifeboat, box, client):
    requests = [
        {"Driver": "", "Count": -1, "DeviceIDs": None, "Capabilities": [["gpu"]], "Options": {}},
        {"Driver": "cdi", "Count": 0, "DeviceIDs": ["nvidia.com/gpu=0"], "Capabilities": None, "Options": None},
    ]
    old = client.create_container(box.image, list(IDLE), name=box.name, host_config={"DeviceRequests": requests})["Id"]
    staged = lifeboat.ok("sandbox_recreate", container_id=old, state="staged")
    assert "GPU cannot be compared" in staged.warned
    assert box.id != old
    assert inspect(box.name)["HostConfig"]["DeviceRequests"] == requests


def test_a_device_and_its_group_are_kept_and_proven(lifeboat, box, gpu_image, proxy):
    old = box.run("--device=/dev/zero:/dev/nvidia0", "--group-add=44", image=gpu_image)
    lifeboat.ok("sandbox_recreate", container_id=old, health=AT_ONCE)
    assert f"POST /containers/{box.id}/exec" in proxy.requests
    assert box.sh("nvidia-smi -L").startswith("GPU 0")
    assert "44" in box.sh("id -G").split()


def test_a_replacement_whose_driver_fails_is_rolled_back(lifeboat, box, gpu_image, client, image_tag):
    files = {"/usr/bin/nvidia-smi": (NVIDIA_SMI, 0o755), "/etc/old-driver": ""}
    old, image = (
        box.run("--device=/dev/zero:/dev/nvidia0", image=gpu_image),
        build_image(client, image_tag("gpu"), files=files),
    )
    before = box.outline()
    result = lifeboat.fails("settings-differ", "sandbox_recreate", container_id=old, image=image, health=AT_ONCE)
    assert result["error"]["reason"] == "gpu-lost"
    assert box.outline() == before
    assert result["msg"].endswith("GPU-1 in nvidia-smi")


def test_a_replacement_that_the_runtime_gives_no_node_is_rolled_back(lifeboat, box):
    old = box.run("--env=NVIDIA_VISIBLE_DEVICES=all")
    box.sh("mknod /dev/nvidia0 c 1 5")
    assert (
        "/dev/nvidia0" in lifeboat.fails("settings-differ", "sandbox_recreate", container_id=old, health=AT_ONCE)["msg"]
    )
    assert box.all() == [old]


def test_a_gpu_that_the_original_could_not_use_is_not_asked_for(lifeboat, box):
    old = box.run("--env=NVIDIA_VISIBLE_DEVICES=all")
    # The device cgroup allows making this node, and not opening it.
    box.sh("mknod /dev/nvidia0 c 195 0")
    assert lifeboat.ok("sandbox_recreate", container_id=old, health=AT_ONCE)["transaction"]["state"] == "committed"
