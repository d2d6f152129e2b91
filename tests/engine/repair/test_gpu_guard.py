"""No GPU is at hand: the modules see a sample Station as their host, and a proxy adds GPUs to the engine's replies."""

import json
import math
import socket

import pytest
from support.collection import for_gateway, forget
from support.containers.images import build_image
from support.containers.plain import Box, docker, inspect
from support.containers.rewriting import rewriting
from support.hosts.machines import Machine
from support.scenes import AT_ONCE, WEDGED, only

GB300 = "GPU-7be0c1d4-52a9-3f68-90d1-4c2e8a6b5f17"
CDI = {"DeviceRequests": [{"Driver": "cdi", "Count": 0, "DeviceIDs": ["nvidia.com/gpu=1"], "Capabilities": None}]}
RUNTIME = {"Runtime": "nvidia"}
MISMATCH = "echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 18"


def gpus(count=0, ids=None):
    return {"DeviceRequests": [{"Driver": "", "Count": count, "DeviceIDs": ids, "Capabilities": [["gpu"]]}]}


@pytest.fixture
def station(lifeboat, proxy, tmp_path):
    built = Machine("station", tmp_path).host(lifeboat)
    built.engine = {"CDISpecDirs": ["/etc/cdi"], "Runtimes": {"nvidia": {"path": "nvidia-container-runtime"}}}
    built.settings = dict(CDI)
    proxy.on("GET /info", rewriting(reply=lambda info: info.update(built.engine)), times=math.inf)

    def add_gpus(container):
        container["HostConfig"].update({} if "no-gpu" in container["Config"]["Labels"] else built.settings)

    proxy.on(r"GET /containers/[^/]+/json", rewriting(reply=add_gpus), times=math.inf)
    return built


@pytest.fixture(scope="module")
def running_box(plain_image):
    """Yield one running container for all the cases that change nothing."""
    box = Box(f"lb-gpu-{plain_image.rpartition(':')[2]}", plain_image)
    box.run("--env=NVIDIA_VISIBLE_DEVICES=all")
    yield box
    box.remove()


def upgrade_driver(station):
    station.edit("/proc/driver/nvidia/version", "610.43.02", "610.57.04")


@pytest.mark.needs_root
def test_a_station_is_known_with_its_gpus_and_a_sandbox_at_risk_is_named(lifeboat, running_box, station):
    found = lifeboat.ok("sandbox_info", name=running_box.name)
    host, gpu = found["host"], found["host"]["gpu"]
    assert host["platform"] == "station"
    assert host["model"] == "Dell Pro Max with Station GB300"
    assert host["hostname"] == socket.gethostname()
    assert gpu["driver"] == "610.43.02"
    assert gpu["busy"] is False
    assert gpu["devices"][1]["uuid"] == GB300
    assert gpu["cdi"]["state"] == "ok"
    assert only(found)["findings"] == []
    upgrade_driver(station)
    found = lifeboat.ok("sandbox_info", name=running_box.name)
    assert found["host"]["gpu"]["cdi"]["state"] == "stale"
    assert only(found)["healthy"] is True
    assert [finding["code"] for finding in only(found)["findings"]] == ["gpu-unavailable"]


@pytest.mark.needs_root
def test_a_hung_nvidia_smi_is_waited_for_once_and_is_a_fault(lifeboat, running_box, station):
    station.answer("exec sleep 600")
    found = lifeboat.ok("sandbox_info", name=running_box.name, timeout=1)
    assert "did not answer in 1 s" in found["host"]["gpu"]["fault"]
    assert len(station.questions) == 1
    assert "did not answer" in only(found)["findings"][0]["msg"]


@pytest.mark.needs_root
def test_nothing_stops_a_sandbox_that_would_not_get_its_gpu_back(lifeboat, box, station, proxy):
    old = box.run()
    lifeboat.ok("sandbox_backup")
    box.sh("touch /etc/wedged")
    upgrade_driver(station)
    for module, options in [
        ("sandbox_recreate", {"container_id": old}),
        ("sandbox_recreate", {"container_id": old, "check": True}),
        ("sandbox_restore", {"container_id": old}),
        ("sandbox", {"state": "restarted"}),
        ("sandbox", {"state": "stopped"}),
        ("sandbox_recover", {"health": WEDGED, "timeout": 1}),
    ]:
        result = lifeboat.fails("gpu-unavailable", module, **options)
        assert result["changed"] is False
        assert result["error"]["reason"] == "cdi-stale"
        assert proxy.changes == []
    assert result["error"]["commands"] == ["sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml"]

    asked = len(station.questions)
    assert lifeboat.ok("sandbox", state="stopped", check_gpu=False).verbs == ["stop"]
    assert inspect(old)["State"]["Running"] is False
    assert len(station.questions) == asked
    assert not lifeboat.ok("sandbox", state="stopped")["changed"]
    assert lifeboat.ok("sandbox", state="started", check=True).verbs == ["start"]


@pytest.mark.needs_root
def test_a_repair_does_not_recreate_a_stopped_sandbox_that_would_not_get_its_gpu(lifeboat, box, station):
    # It exits at once, so the start fixes nothing and the next step is a recreate.
    old = box.run("--restart=no", command=["false"])
    docker("wait", old)
    upgrade_driver(station)
    # Without a check that fails, it could be seen running for that instant.
    result = lifeboat.fails("gpu-unavailable", "sandbox_recover", health={"command": ["false"], **AT_ONCE}, timeout=1)
    assert result.verbs == ["start"]
    assert "if it were started" in result["msg"]
    assert box.all() == [old]


def test_a_start_whose_failure_would_be_final_waits_for_the_gpu(final_gateway, new_sandbox, store, proxy):
    sandbox = new_sandbox(final_gateway, started=True)
    nemo = for_gateway(final_gateway, store)
    nemo.options.update(name=sandbox.name, health=AT_ONCE)
    nemo.ok("sandbox", state="stopped")
    lost = {"Devices": [{"PathOnHost": "/dev/nvidia-gone"}]}
    proxy.on(r"/containers/\w+/json", rewriting(reply=lambda found: found["HostConfig"].update(lost)), times=math.inf)
    start = {"state": "started", "docker_host": proxy.url}
    result = nemo.fails("gpu-unavailable", "sandbox", **start)
    assert result["changed"] is False
    assert "if it were started" in result["msg"]
    assert "start" in nemo.ok("sandbox", **start, check_gpu=False, check=True).verbs


def remove(*paths):
    return lambda station: [(station / path).unlink() for path in paths]


def lose_second_gpu(station):
    del station.gpus[1]
    station.answer()


@pytest.mark.needs_root
@pytest.mark.sweep(share=6)
@pytest.mark.parametrize(
    ("settings", "mishap", "reason"),
    [
        (CDI, lambda it: it.answer(MISMATCH), "no-driver"),
        (CDI, remove("/etc/cdi/nvidia.yaml"), "cdi-absent"),
        (CDI, lambda it: it.engine.update(CDISpecDirs=[]), "runtime-missing"),
        (gpus(-1), remove("/proc/driver/nvidia/version", "/usr/bin/nvidia-smi"), "no-driver"),
        (gpus(-1), remove("/usr/bin/nvidia-cdi-hook", "/usr/bin/nvidia-container-runtime-hook"), "runtime-missing"),
        (gpus(ids=[GB300]), lose_second_gpu, "gpu-missing"),
        (gpus(2), lose_second_gpu, "gpu-missing"),
        (RUNTIME, lambda it: it.answer(MISMATCH), "no-driver"),
        (RUNTIME, lambda it: it.engine.update(Runtimes={}), "runtime-missing"),
        (RUNTIME, remove("/usr/bin/nvidia-container-runtime"), "runtime-missing"),
        ({"Devices": [{"PathOnHost": "/dev/nvidia1"}]}, remove("/dev/nvidia1"), "gpu-missing"),
        # Neither of these is what the container depends on.
        (gpus(-1), upgrade_driver, None),
        ({}, lambda it: it.answer(MISMATCH), None),
    ],
)
def test_each_way_to_ask_for_a_gpu_is_checked_for_what_it_needs(
    lifeboat, running_box, station, settings, mishap, reason
):
    station.settings = settings
    restart = {"name": running_box.name, "state": "restarted", "check": True}
    assert lifeboat.ok("sandbox", **restart).verbs == ["restart"]
    mishap(station)
    assert lifeboat.attempt("sandbox", **restart).get("error", {}).get("reason") == reason


@pytest.mark.needs_root
def test_from_docker_29_2_the_gpus_flag_depends_on_the_cdi_file_unless_the_engine_falls_back(
    lifeboat, running_box, station
):
    def refusal(version="29.6.1"):
        station.engine["ServerVersion"] = version
        return lifeboat.attempt("sandbox", name=running_box.name, state="restarted", check=True).get("error", {})

    station.settings = gpus(-1)
    assert refusal() == {}
    upgrade_driver(station)
    assert (refusal("29.1.5"), refusal()["reason"]) == ({}, "cdi-stale")
    remove("/dev/nvidia-uvm")(station)
    assert refusal() == {}
    remove("/etc/cdi/nvidia.yaml")(station)
    assert refusal() == {}
    remove("/usr/bin/nvidia-container-runtime-hook")(station)
    station.write("/etc/systemd/system/nvidia-cdi-refresh.service", "")
    assert refusal()["commands"] == ["sudo systemctl restart nvidia-cdi-refresh.service"]


@pytest.mark.needs_root
def test_a_busy_gpu_defers_a_planned_recreate_and_never_a_repair(lifeboat, box, station, proxy):
    old = box.run()

    def plan(**options):
        return lifeboat.attempt("sandbox_recreate", container_id=old, check=True, **options).code

    station.gpus[0]["utilization.gpu"] = 97
    station.answer(processes=[{"gpu_uuid": GB300, "pid": 1}])
    assert plan() is None, "neither another GPU's load nor an unrelated idle process is its concern"
    station.answer(processes=[{"gpu_uuid": GB300, "pid": inspect(old)["State"]["Pid"]}])
    assert plan() == "gpu-busy"
    station.gpus[1]["utilization.gpu"] = 97
    station.answer()
    assert "NVIDIA GB300 is at 97%" in lifeboat.fails("gpu-busy", "sandbox_recreate", container_id=old)["msg"]
    assert plan(allow_busy_gpu=True) is None
    assert proxy.changes == []
    box.sh("touch /dev/shm/sick")
    sick = {"command": ["test", "!", "-e", "/dev/shm/sick"], "settle": 0}
    assert lifeboat.ok("sandbox_recover", health=sick, timeout=1).verbs == ["restart"]


@pytest.mark.needs_root
@pytest.mark.sweep
@pytest.mark.parametrize(("flags", "outcome"), [([], "repaired"), (["--check"], "planned")])
def test_the_playbook_defers_a_busy_gpu_and_goes_on(lifeboat, box, plain_image, station, tmp_path, flags, outcome):
    old, other = box.run(), Box(f"{box.name}-other", plain_image)
    other_old = other.run("--label=no-gpu")
    station.gpus[1]["utilization.gpu"] = 97
    station.answer()
    del lifeboat.options["name"]
    lifeboat.options["health"] = AT_ONCE
    where = {"lifeboat_report_dir": tmp_path, "ansible_python_interpreter": station.interpreter()}
    run = lifeboat.playbook("recreate", *flags, lifeboat_names=[box.name, other.name], lifeboat_force=True, **where)
    forget(other.name)
    (host,) = json.loads((tmp_path / "report.json").read_text())["hosts"]
    told = [(each["outcome"], each["error"] and each["error"]["code"]) for each in host["sandboxes"]]
    assert run.returncode == 0, run.stdout
    assert told == [("deferred", "gpu-busy"), (outcome, None)], run.stdout
    assert box.id == old
    assert (other.id == other_old) == bool(flags)


def test_a_replacement_with_another_gpu_of_the_same_number_is_rolled_back(lifeboat, box, client, image_tag):
    def image_seeing(uuid):
        script = f"#!/bin/sh\necho 'GPU 0: NVIDIA GB300 (UUID: {uuid})'\n"
        return build_image(client, image_tag("gpu"), files={"/usr/bin/nvidia-smi": (script, 0o755)})

    old = box.run("--env=NVIDIA_VISIBLE_DEVICES=0", image=image_seeing(GB300))
    other = image_seeing("GPU-1f3a9c20-6d4e-8b71-a5c3-0e9d7f24b688")
    result = lifeboat.fails("settings-differ", "sandbox_recreate", container_id=old, image=other, health=AT_ONCE)
    assert result["error"]["reason"] == "gpu-lost"
    assert GB300 in result["msg"]
    assert box.all() == [old]
