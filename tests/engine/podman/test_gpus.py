import pytest
from support.hosts.machines import Machine
from support.scenes import only


@pytest.mark.needs_root
def test_gpus_of_podman_6_are_judged_by_nvidias_cdi_files_on_a_host_that_has_its_gpus(lifeboat, box, tmp_path):
    def findings(*preloads):
        lifeboat.preload = ["support.preloads.several", *preloads, ["support.preloads.podman_6"]]
        return [finding["code"] for finding in only(lifeboat.ok("sandbox_info"))["findings"]]

    box.run()
    station = Machine("station", tmp_path).host(lifeboat)
    as_station = lifeboat.preload
    assert findings(as_station) == []
    station.edit("/proc/driver/nvidia/version", "610.43.02", "610.57.04")
    assert findings(as_station) == ["gpu-unavailable"]
    assert findings() == []
