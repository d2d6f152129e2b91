import math
import os
import subprocess

import pytest
from support.collection import for_gateway
from support.containers.proxy import Proxy
from support.containers.rewriting import rewriting
from support.hosts.machines import Machine
from support.hosts.watched import SHUTDOWN, workstation
from support.openshell import steps
from support.scenes import AT_ONCE

CDI = {"DeviceRequests": [{"Driver": "cdi", "DeviceIDs": ["nvidia.com/gpu=1"]}]}


@pytest.mark.needs_root
def test_the_boot_waits_for_the_cdi_file_that_nvidias_service_writes(
    final_gateway, new_sandbox, store, tmp_path, request
):
    sandbox = new_sandbox(final_gateway, started=True)
    nemo = for_gateway(final_gateway, store)
    request.addfinalizer((proxy := Proxy()).close)
    nemo.options.update(name=sandbox.name, health=AT_ONCE, docker_host=proxy.url)
    with workstation(tmp_path, nemo) as host:
        host.install()
        host.manager.systemctl("stop", SHUTDOWN)
        assert steps.phase(sandbox) == "Stopped"
        # The first look finds no file.
        for directory, times in (("/etc/not-yet", 1), ("/etc/cdi", math.inf)):
            reply = rewriting(reply=lambda info, directory=directory: info.update(CDISpecDirs=[directory]))
            proxy.on("GET /info", reply, times=times)
        add_gpu = rewriting(reply=lambda found: found["HostConfig"].update(CDI))
        proxy.on(r"GET /containers/\w+/json", add_gpu, times=math.inf)

        boot = [Machine("station", tmp_path).interpreter(), host.directory / "watch.pyz", "boot"]
        env = {**os.environ, **host.manager.env, "HOME": str(host.home)}
        said = subprocess.run(boot, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout
        assert f"{sandbox.name}: start (" in said.partition("healing from")[0], said
        assert steps.phase(sandbox) == "Ready"
