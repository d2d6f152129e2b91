"""What the collection relies on in OpenShell 0.1. With LIFEBOAT_LIVE_GATEWAY these run against that real gateway."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.openshell.two_containers import lifecycle
from support.containers.plain import docker, inspect
from support.openshell.two_containers import RunningGateway
from support.waiting import wait_until

# Reads records on stdin, and fails on any name or type that the official protos of 0.1 lack.
PARSE = """
import json, sys, types
sys.modules["openshell"] = package = types.ModuleType("openshell")
package.__path__ = [sys.argv[1]]
from google.protobuf.json_format import ParseDict
from openshell._proto import openshell_pb2 as protos
for row in json.load(sys.stdin):
    conditions = [{key: each[key] for key in ("type", "status", "reason", "message")} for each in row["conditions"]]
    shown = {key: value for key, value in (row["provisioning"] or {}).items() if key != "phase"}
    status = {key: row[key] for key in ("exit_code", "restart_count", "current_policy_version", "endpoint_statuses")}
    status.update(phase="SANDBOX_PHASE_" + row["phase"].upper(), conditions=conditions, provisioning=shown)
    metadata = {key: row[key] for key in ("id", "name", "workspace", "labels", "annotations", "resource_version")}
    spec = {"restart_policy": "SANDBOX_RESTART_POLICY_" + row["restart_policy"].upper().replace("-", "_")}
    ParseDict({"metadata": metadata, "spec": spec, "status": status}, protos.Sandbox())
print(*(name.removeprefix("SANDBOX_PHASE_").title() for name in protos.SandboxPhase.keys()))
"""


@pytest.fixture
def gateway(client, tmp_path, open_gateway):
    if "LIFEBOAT_LIVE_GATEWAY" not in os.environ:
        yield open_gateway()
        return
    with RunningGateway(client, tmp_path) as running:
        running.start()
        yield running


def described(sandbox):
    return json.loads(sandbox.run("sandbox", "get", sandbox.name, "-o", "json").stdout)


def test_records_fit_the_official_protos_and_each_of_their_phases_is_known(gateway, name, todays_image):
    sandbox = gateway.create(name, todays_image, "--label=team=a", "--restart-policy=on-failure")
    records = [described(sandbox)]
    sandbox.end_main_process(0)
    records.append(described(sandbox))
    if not gateway.live:
        gateway.force(sandbox, provisioning={"timeout_time": "2026-12-30T10:00:00Z", "driver_operation_pending": True})
        records.append(described(sandbox))
    command = [sys.executable, "-c", PARSE, Path(sys.prefix, "openshell-0.1/openshell")]
    done = subprocess.run(command, input=json.dumps(records), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert set(done.stdout.split()) == {"Unspecified", *lifecycle.PHASES}


def test_the_workload_names_no_gateway_and_no_command_and_only_the_gateway_can_start_it(sandbox):
    config = inspect(workload := sandbox.workload)["Config"]
    assert config["WorkingDir"] == "/"
    assert not [entry for entry in config["Env"] if entry.startswith(("OPENSHELL_ENDPOINT", "OPENSHELL_MAIN"))]
    assert any(entry.startswith("OPENSHELL_ENDPOINT=") for entry in inspect(sandbox.supervisor)["Config"]["Env"])

    assert sandbox.ask("stop", 60) == ""
    assert (sandbox.workload, sandbox.supervisor) == (workload, None)
    docker("start", workload)
    wait_until(lambda: inspect(workload)["State"]["Status"] == "exited", "the workload to give up")
    assert sandbox.ask("start", 60) == ""
    assert (sandbox.state[0], sandbox.workload) == ("Ready", workload)

    docker("rm", "--force", workload)
    wait_until(lambda: sandbox.state is None, "the record to go with its workload")


def test_both_containers_outlive_the_main_process_so_that_a_start_without_a_stop_fails(sandbox):
    sandbox.ask("stop", 60)
    sandbox.ask("start", 60)
    sandbox.end_main_process(3)
    assert sandbox.state == ("Error", "MainProcessFailed")
    assert [inspect(each)["State"]["Status"] for each in (sandbox.workload, sandbox.supervisor)] == ["running"] * 2
    assert "already running generation" in sandbox.ask("start")
    assert "sandbox must be Ready" in sandbox.ask("stop")


def test_a_lost_supervisor_is_an_error_that_only_a_stop_leaves(sandbox):
    docker("rm", "--force", sandbox.supervisor)
    sandbox.reach("Error")
    assert "stop the sandbox before retrying start" in sandbox.ask("start")
    assert [sandbox.ask("stop", 60), sandbox.ask("start", 60), sandbox.state[0]] == ["", "", "Ready"]
