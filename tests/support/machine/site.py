"""A machine with its workloads, and the controller that manages them over SSH as the ordinary user."""

import json
import shlex
import subprocess
import time

from support.collection import COLLECTIONS, Lifeboat, Result
from support.machine.image import UID, USER
from support.machine.workloads import as_owner
from support.scenes import succeeded

# By default it would back off from a fault that comes ten times in a row.
PATIENT_WATCH = {"lifeboat_watch_backoff": {"delay": 1, "reset_after": 1}}
_RUNS = "lifeboat-boot.service lifeboat-heal.service"


class Site:
    def __init__(self, machine, *kinds):
        self.machine, self.workloads = machine, [kind(machine) for kind in kinds]
        self._lifeboat = Lifeboat({"ANSIBLE_COLLECTIONS_PATH": str(COLLECTIONS)})
        self._lifeboat.python = ["/usr/bin/python3"]
        # The connection ends soon after a task, so that nobody stays logged in.
        shared = ["-oControlMaster=auto", "-oControlPersist=2", f"-oControlPath={machine.directory}/ansible-ssh"]
        host = {"ansible_user": USER, "ansible_ssh_args": shlex.join([*machine.ssh_options, *shared])}
        host.update(ansible_python_interpreter="/usr/bin/python3", ansible_remote_tmp="~/.ansible/tmp")
        host.update(ansible_pipelining=True, ansible_timeout=120)
        host["lifeboat_sandboxes"] = [workload.options for workload in self.workloads]
        self._inventory = machine.directory / "inventory.json"
        self._inventory.write_text(json.dumps({"all": {"hosts": {"machine": host}}}))

    def attempt(self, playbook, **variables):
        return self._lifeboat.playbook(playbook, inventory=str(self._inventory), **variables)

    def play(self, playbook, **variables):
        return succeeded(self.attempt(playbook, **variables))

    def install_watch(self):
        self.play("watch", **PATIENT_WATCH)

    def start_module(self, module, **options):
        """Start a module from the controller. `result_of` takes the process."""
        command = ["ansible", "machine", "-i", self._inventory, "-m", f"lifeboat.recovery.{module}"]
        env = self._lifeboat.ansible_env(self.machine.directory)
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        return subprocess.Popen([*command, "-a", json.dumps(options)], env=env, text=True, **streams)

    def module(self, module, **options):
        result = result_of(self.start_module(module, **options))
        assert not result.get("failed"), result
        return result

    def user_systemctl(self, arguments):
        return self.machine.sh(as_owner(f"systemctl --user {arguments}"))

    def is_owner_logged_in(self):
        return self.machine.sh(f"loginctl show-user --value -p State {UID}") in ("active", "online")

    def await_recovery(self, seconds=240):
        """Wait until every workload answers, and no run of the watch is under way. Return how long the first took."""
        began, answered = time.monotonic(), None
        while time.monotonic() < began + seconds:
            is_idle = "activating" not in self.machine.attempt(as_owner(f"systemctl --user is-active {_RUNS}")).stdout
            if not all(workload.answers() for workload in reversed(self.workloads)):
                answered = None
            elif is_idle:
                return (answered or time.monotonic()) - began
            else:
                answered = answered or time.monotonic()
            time.sleep(2)
        raise AssertionError(f"the workloads were not back after {seconds} s\n{self.diagnosis()}")

    def diagnosis(self):
        units = f"journalctl --no-pager -n 80 _UID={UID} _COMM=python3 + _UID={UID} _COMM=systemd"
        return self.machine.attempt(f"{units}; journalctl -n 15 -u docker; timeout 9 docker ps -a").stdout


def result_of(process):
    """Wait for `start_module`'s process, and return the result. It is `failed` unless Ansible reported success."""
    output = process.communicate()[0]
    return Result(json.JSONDecoder().raw_decode(output, output.rindex("=> {") + 3)[0], failed=bool(process.returncode))
