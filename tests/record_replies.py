"""Record what a real engine says around one recreate, for tests/unit/engine/test_recorded_engines.py.

Run it as `pytest tests/record_replies.py`, on an engine with API 1.44 or later. A runtime called `nvidia` and a CDI
device called `nvidia.com/gpu=0` are used if the engine has them.
"""

import json
import re
from pathlib import Path

from support.containers.create_options import Example, Surroundings
from support.containers.images import build_image
from support.containers.rewriting import rewriting
from support.scenes import AT_ONCE

NEWER_SETTINGS = """
--network name={network},alias=web,mac-address=02:00:00:00:00:0a --network name={network2},mac-address=02:00:00:00:00:0b
--annotation team=night
--health-cmd true --health-interval 100ms --health-start-interval 100ms --health-start-period 2s
--mount source={peer},target=/part,volume-subpath=part
--mount type=image,source={image},target=/image
--network name={network6},gw-priority=5
--runtime nvidia
--device nvidia.com/gpu=0
"""


def test_record(lifeboat, box, proxy, client, image_tag, tmp_path):
    box.image = build_image(client, image_tag("sample"))
    examples = [Example(flags, "a newer engine") for flags in NEWER_SETTINGS.strip().splitlines()]
    Surroundings(box, tmp_path).run_together(examples)
    old, version = box.id, client.version()
    sample = {"version": {key: version[key] for key in ("ApiVersion", "MinAPIVersion")}}
    sample["image"], sample["running"] = client.inspect_image(box.image), client.inspect_container(old)
    older = min(version["ApiVersion"], "1.51")
    sample["older_config"] = client.get(f"{client.base_url}/v{older}/containers/{old}/json").json()["Config"]
    proxy.on("POST /containers/create", rewriting(request=lambda body: sample.update(request=body)))
    lifeboat.ok("sandbox_recreate", container_id=old, state="staged", transaction_id="sample")
    sample["stopped"], sample["created"] = client.inspect_container(old), client.inspect_container(box.name)
    lifeboat.ok("sandbox_recreate", container_id=old, transaction_id="sample", health=AT_ONCE)
    assert {"02:00:00:00:00:0a", "02:00:00:00:00:0b"} < {*box.sh("cat /sys/class/net/*/address").split()}
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in sample.items())
    text = ("{\n" + ",\n".join(lines) + "\n}\n").replace(client.info()["DockerRootDir"], "/var/lib/docker")
    text = re.sub(r'"[^"]*/netns/', '"/var/run/docker/netns/', text).replace(box.name, "app")
    Path(__file__).with_name("samples").joinpath(f"docker-api-{version['ApiVersion']}.json").write_text(text)
