"""Detection of the platform, GPUs and CDI files of each machine in tests/samples/machines, and of their faults."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.host import cdi, machine
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.lifecycle.host_gpus import HostGpus
from support.hosts.machines import Machine

SPEC, GB300 = "/etc/cdi/nvidia.yaml", "GPU-7be0c1d4-52a9-3f68-90d1-4c2e8a6b5f17"


@pytest.fixture
def build(tmp_path, monkeypatch):
    def one(sample):
        built = Machine(sample, tmp_path)
        monkeypatch.setenv("PATH", f"{built / 'usr/bin'}:{built / 'usr/sbin'}:{os.environ['PATH']}")
        return built

    return one


def described(built):
    return HostGpus(10, built.root).describe({})


@pytest.mark.parametrize(
    ("model", "platform"),
    [
        ("NVIDIA DGX Spark", "spark"),
        ("dgx-spark", "spark"),
        ("NVIDIA DGX Station A100", "station"),
        ("NVIDIA P3830 Rev A", "station"),
        ("GB300 Station", "station"),
        ("NVIDIA AGX Thor Developer Kit", "jetson"),
        ("Acme XP3830 Workstation", "linux"),
        ("Acme Workstation GB300", "linux"),
        ("Dell Pro Max with Station GB200", "linux"),
        ("Monitoring Authority 9", "linux"),
        ("", "linux"),
    ],
)
def test_the_platform_is_identified_from_the_model_name(tmp_path, model, platform):
    (file := tmp_path / "sys/class/dmi/id/product_name").parent.mkdir(parents=True)
    file.write_text(f"{model}\n")
    found = machine.identify(tmp_path)
    assert found.platform == platform
    assert found.model == (model or None)


@pytest.mark.needs_root
@pytest.mark.parametrize(
    ("sample", "platform", "devices", "driver", "busy"),
    [
        (
            "station",
            "station",
            [("NVIDIA RTX PRO 4000 Blackwell", 24467), ("NVIDIA GB300", 256703)],
            "610.43.02",
            False,
        ),
        ("spark", "spark", [("NVIDIA GB10", None)], "580.95.05", True),
        ("jetson", "jetson", [("Orin (nvgpu)", None)], "540.4.0", False),
        ("wsl", "wsl", [("NVIDIA GeForce RTX 4090", 24564)], "576.52", False),
    ],
)
def test_each_platform_and_its_gpus_are_detected(build, sample, platform, devices, driver, busy):
    gpu = described(built := build(sample))
    assert [(device["name"], device["memory_mib"]) for device in gpu["devices"]] == devices
    assert machine.identify(built.root).platform == platform
    assert gpu["driver"] == driver
    assert gpu["busy"] is busy
    assert gpu["fault"] is None
    assert gpu["cdi"]["state"] == ("ok" if sample == "station" else "absent")


@pytest.mark.needs_root
@pytest.mark.parametrize("sample", ["station", "spark"])
def test_another_makers_machine_is_known_by_its_gpu(build, sample):
    (built := build(sample)).write("/sys/class/dmi/id/product_name", "Acme 9000\n")
    assert machine.identify(built.root).platform == sample


@pytest.mark.needs_root
def test_no_program_is_run_on_a_host_with_no_gpu(build):
    laptop = build("laptop")
    assert described(laptop) is None
    assert laptop.questions == []


@pytest.mark.needs_root
def test_wsl_without_nvidias_driver_has_no_gpu(build):
    ((wsl := build("wsl")) / wsl.program).unlink()
    assert described(wsl) is None


@pytest.mark.needs_root
def test_a_jetson_of_another_maker_needs_neither_its_name_nor_nvidia_smi(build):
    ((jetson := build("jetson")) / jetson.program).unlink()
    jetson.write("/sys/firmware/devicetree/base/model", "Acme Edge Box\0")
    jetson.write("/sys/devices/platform/gpu.0/load", "874\n")
    gpu = described(jetson)
    assert machine.identify(jetson.root).platform == "jetson"
    assert gpu["devices"][0]["name"] == "Acme Edge Box"
    assert gpu["driver"] == "36.4.3"
    assert gpu["fault"] is None
    assert gpu["busy"] is True


@pytest.mark.needs_root
def test_without_a_driver_the_cards_are_still_counted(build):
    ((station := build("station")) / "proc/driver/nvidia/version").unlink()
    station.answer('echo "NVIDIA-SMI has failed because it couldn\'t communicate with the NVIDIA driver."; exit 9')
    gpu = described(station)
    assert len(gpu["devices"]) == 2
    assert gpu["driver"] is None
    assert gpu["fault"] == "the NVIDIA driver is not loaded"


@pytest.mark.needs_root
@pytest.mark.parametrize(
    ("output", "status", "fault"),
    [
        ("Failed to initialize NVML: Driver/library version mismatch\nNVML library version: 610.57", 18, "mismatch"),
        ("No devices were found", 6, "No devices"),
        (
            "Unable to determine the device handle for GPU1: 0009:06:00.0: Unknown Error\n0, GPU-1, 1.2, 3, 4, A",
            255,
            "device handle for GPU1",
        ),
        ("", 0, "lists no GPU"),
        ("0, GPU-1, 1.2, 3, 4, A\nWARNING: infoROM is corrupted at gpu 0000:01:00.0", 14, None),
        ("WARNING: infoROM is corrupted at gpu 0000:01:00.0", 14, "infoROM"),
        ("Failed to initialize NVML: Insufficient Permissions", 4, None),
    ],
)
def test_errors_of_nvidia_smi_are_reported(build, output, status, fault):
    (station := build("station")).answer(f"echo '{output}'; exit {status}")
    found = described(station)["fault"]
    if fault:
        assert fault in found
    else:
        assert found is None


@pytest.mark.needs_root
def test_a_gpu_that_reports_no_load_is_busy_while_a_process_computes_on_it(build):
    (station := build("station")).gpus[1]["utilization.gpu"] = "[N/A]"
    station.answer()
    assert not described(station)["busy"]
    station.answer(processes=[{"gpu_uuid": GB300, "pid": 4711}])
    assert described(station)["busy"]


def repeat_below_a_good_file(station):
    for copy in ("/etc/cdi/copy.yaml", "/var/run/cdi/nvidia.yaml"):
        station.write(copy, (station / SPEC).read_text())


def swap_the_gpu(station):
    station.gpus[1]["uuid"] = "GPU-00000000-0000-0000-0000-000000000000"
    station.answer()


@pytest.mark.needs_root
@pytest.mark.parametrize(
    ("change", "detail"),
    [
        (lambda it: it.edit("/proc/driver/nvidia/version", "610.43.02", "610.57.04"), "610.57.04 is loaded"),
        (lambda it: (it / "usr/lib/aarch64-linux-gnu/libcuda.so.610.43.02").unlink(), "libcuda.so.610.43.02 is gone"),
        (lambda it: (it / "usr/bin/nvidia-cdi-hook").unlink(), "nvidia-cdi-hook is gone"),
        (lambda it: (it / "dev/nvidia1").unlink(), "/dev/nvidia1 is gone"),
        (lambda it: it.make_node("/dev/nvidia-uvm", 509, 0), "510:0, and that is now 509:0"),
        (lambda it: (it / "dev/nvidia-uvm").unlink(), "/dev/nvidia-uvm is gone"),
        (repeat_below_a_good_file, "neither counts"),
        (swap_the_gpu, f"no {GB300}"),
        (lambda it: it.write("/etc/cdi/copy.yaml", (it / SPEC).read_text()), "neither counts"),
        (lambda it: it.edit(SPEC, "devices:", "devices: ["), "malformed"),
        (lambda it: it.edit(SPEC, "path: /dev/nvidiactl", "path: [7]"), "malformed"),
    ],
)
def test_a_stale_or_malformed_cdi_file_is_detected(build, change, detail):
    change(station := build("station"))
    found = described(station)["cdi"]
    assert found["state"] == "stale"
    assert detail in found["detail"]


@pytest.mark.needs_root
def test_a_node_with_its_type_and_numbers_need_not_be_on_the_host(build):
    ((station := build("station")) / "dev/nvidia-uvm").unlink()
    station.edit(SPEC, "path: /dev/nvidia-uvm\n", "path: /dev/nvidia-uvm\n    type: c\n")
    assert described(station)["cdi"]["state"] == "ok"


@pytest.mark.needs_root
def test_a_fresh_cdi_file_overrides_a_stale_one_and_other_vendors_are_ignored(build):
    station = build("station")
    station.write("/var/run/cdi/nvidia.json", json.dumps(yaml.safe_load((station / SPEC).read_text())))
    station.edit(SPEC, "610.43.02", "595.71.05")
    station.write("/etc/cdi/other.yaml", "kind: example.com/camera\ndevices: [")
    assert described(station)["cdi"] == {
        "state": "ok",
        "detail": None,
        "files": [str(station / "var/run/cdi/nvidia.json")],
    }


@pytest.mark.needs_root
def test_an_unreadable_cdi_file_gives_the_state_unknown(build, monkeypatch):
    monkeypatch.setattr(cdi.yaml_text, "is_available", lambda: False)
    found = described(build("station"))["cdi"]
    assert found["state"] == "unknown"
    assert "PyYAML" in found["detail"]


def test_an_unreadable_cdi_directory_is_not_treated_as_empty(tmp_path, monkeypatch):
    (tmp_path / "cdi").mkdir(mode=0)
    tmp_path.chmod(0o755)
    monkeypatch.chdir(tmp_path)
    user = os.geteuid()
    os.seteuid(user or 65534)
    try:
        verdict = cdi.Specs(Path(), ["/cdi", "/missing"]).check(None, ["nvidia.com/gpu=0"])
    finally:
        os.seteuid(user)
    assert verdict == cdi.Verdict("unknown", "cdi cannot be read by this user")


def test_pyyaml_is_found_beside_the_private_sdk(tmp_path):
    (tmp_path / "yaml").symlink_to(yaml.__path__[0])
    script = """
import sys
sys.path.append(sys.argv[1])
from _lifeboat.core import private_packages
private_packages.DIRECTORY = sys.argv[2]
from _lifeboat.core.parsing import yaml_text
assert yaml_text.parse(b'a: 1', 'it') == {'a': 1}
print(sys.modules['yaml'].__path__[0])
"""
    without_packages = [sys.executable, "-ISB", "-c", script, Path(cdi.__file__).parents[2], tmp_path]
    assert subprocess.check_output(without_packages, text=True).strip() == str(tmp_path / "yaml")
