# Copyright (c) 2026 The lifeboat.recovery authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

"""Track a rollout's progress on the controller. plugins/modules/_rollout.py documents the options."""

from __future__ import annotations

import secrets
from dataclasses import asdict
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleActionFail, AnsibleError
from ansible.module_utils.parsing.convert_bool import boolean
from ansible.plugins.action import ActionBase
from ansible.utils.display import Display

from ..module_utils._lifeboat.core.errors import Failure
from ..module_utils._lifeboat.core.parsing import times
from ..module_utils._lifeboat.monitoring import alerts, report_alerts
from ..plugin_utils._fleet import backup_faults, check_variables, exclusions, schedule
from ..plugin_utils._fleet.entries import Host
from ..plugin_utils._fleet.variables import read_host, run_of, unwrapped
from ..plugin_utils._invocation import is_local
from ..plugin_utils._report.model import build
from ..plugin_utils._unsafe import mark_unsafe

State = dict[str, Any]


def _now() -> str:
    return datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def _new_id() -> str:
    """Return a run's ID. It begins with a letter: before 2.19, jinja2_native would read 123456e78901 as a number."""
    return secrets.choice("abcdef") + secrets.token_hex(6)[1:]


class ActionModule(ActionBase):  # type: ignore[misc]
    """Take one step of the bookkeeping. The playbook stores the returned state as a fact of localhost."""

    _requires_connection = False

    def run(self, tmp: None = None, task_vars: Any = None) -> dict[str, Any]:
        # At -v, Ansible would print the whole report. A failure is raised, and so still shows.
        return {"changed": False, "_ansible_verbose_override": True, **self._step(task_vars)}

    def _step(self, task_vars: Any) -> dict[str, Any]:
        self._variables = task_vars
        arguments = self._task.args
        if arguments["step"] == "begin":
            try:
                check_variables.check(task_vars)
                return {"state": self._begin(arguments["goal"], arguments["audience"])}
            except ValueError as error:
                raise AnsibleActionFail(str(error)) from None
        state = unwrapped(task_vars["hostvars"]["localhost"]["__lifeboat_rollout"])
        if arguments["step"] == "advance":
            return {"state": self._advance(state, arguments["stage"])}
        if arguments["step"] == "entry":
            (host,) = self._hosts(state, [task_vars["inventory_hostname"]])
            return {"entry": mark_unsafe(host.entry(run_of(state)))}
        return dict(mark_unsafe(self._summarize(state, is_finished=arguments["step"] == "finish")))

    def _hosts(self, state: State, names: list[str]) -> list[Host]:
        ages, variables = state["max_backup_seconds"], self._variables["hostvars"]
        return [read_host(run_of(state), name, variables[name], ages.get(name)) for name in names]

    def _setting(self, name: str, host: str | None = None) -> Any:
        """Return a host's own value of a variable, or else the play's."""
        own = self._variables["hostvars"][host] if host else {}
        # The task's variables hold those of the host that it happens to run on, which say nothing of another.
        if name in own or (host and name in self._variables["hostvars"][self._variables["inventory_hostname"]]):
            return unwrapped(own.get(name))
        return unwrapped(self._templar.template(self._variables.get(name)))

    def _begin(self, goal: str, audience: list[str]) -> State:
        """Return the first state: the rules, and the hosts that have work due, in their order."""
        names = unwrapped(self._variables["ansible_play_hosts"])
        state: State = {"id": _new_id(), "playbook": goal, "check_mode": bool(self._task.check_mode)}
        state.update(
            started=_now(), halted=None, audience=unwrapped(audience), hosts=names, batch=1, passed=0, failed=[]
        )
        state["is_local"] = is_local() and len(self._variables["groups"]["all"]) <= 1
        ages = {name: backup_faults.seconds_of(self._setting("lifeboat_max_backup_age", name)) for name in names}
        state.update(max_backup_seconds=ages, since=self._since(), absent={}, not_to_undo={})
        hosts = self._hosts(state, names)
        if absent := exclusions.absent_names(hosts):
            hosts = self._hosts(state := {**state, "absent": absent}, names)
        if goal == "rollback":
            earlier = exclusions.earlier_upgrades(
                hosts, is_forced=boolean(self._setting("lifeboat_force"), strict=False)
            )
            hosts = self._hosts(state := {**state, "not_to_undo": earlier}, names)
        queue = [] if goal == "status" else schedule.order_hosts(hosts)
        only_saves = goal == "backup" and all(
            host.sandboxes[key]["plan"] == [goal] for host in queue for key in host.due
        )
        # A live backup needs no canary, whatever the inventory says for repairs.
        given = {} if only_saves else {name: self._setting(name) for name in schedule.VARIABLES}
        given["lifeboat_batches"] = self._setting("lifeboat_batches")
        rules = schedule.RolloutRules.of(given, len(queue), is_harmless=only_saves)
        state.update(rules=asdict(rules), waiting=[host.name for host in queue])
        state["stations"] = [host.name for host in queue if host.platform == "station"]
        may_be_missed = (host.name for host in hosts if host.is_offline or host.due)
        state["required"] = [name for name in may_be_missed if self._is_required(name, goal)]
        online = (host.name for host in hosts if not host.is_offline and not state["check_mode"])
        state["measured"] = [name for name in online if self._setting("lifeboat_metrics_dir", name)]
        return {**state, "stages": schedule.stages(rules, 0, state["waiting"], state["stations"])}

    def _since(self) -> str | None:
        given = self._setting("lifeboat_since")
        try:
            return times.moment(str(given), "lifeboat_since").strftime(times.FORM) if given else None
        except Failure as failure:
            raise ValueError(failure.message) from None

    def _alert(self, report: dict[str, Any], state: State, *, is_well: bool) -> None:
        """Send the alerts and the ping of a finished run. What goes wrong with them is a warning."""
        default = "~/.local/state/lifeboat/reports"
        directory = Path(self._setting("lifeboat_report_dir") or default).expanduser().absolute()
        unlimited = [name for name, seconds in state["max_backup_seconds"].items() if seconds is None]
        faults: list[str] = []
        by_urls: dict[tuple[str, ...], list[dict[str, Any]]] = {}
        for host in report["hosts"]:
            try:
                urls = alerts.urls_of(self._setting("lifeboat_notify", host["name"]))
                by_urls.setdefault(tuple(urls), []).append(host)
            except (AnsibleError, Failure):
                faults.append("no alert was sent: lifeboat_notify is undefined, or is not a URL or a list of URLs")
        for notify, hosts in by_urls.items():
            observations = report_alerts.observations_of({**report, "hosts": hosts}, state["required"], unlimited)
            faults += alerts.send(directory, notify, observations)
        try:
            faults += alerts.ping(self._setting("lifeboat_ping_url"), "lifeboat_ping_url") if is_well else []
        except AnsibleError:
            faults.append("no ping was sent: lifeboat_ping_url is undefined")
        for fault in dict.fromkeys(faults):
            Display().warning(fault)

    def _is_required(self, host: str, goal: str) -> bool:
        """Return whether the playbook fails if this host is offline."""
        wanted = self._setting("lifeboat_require_online", host)
        try:
            # What follows a stop, such as a restart of Docker, must not reach a host that missed it.
            return goal == "stop" if wanted in (None, "") else bool(boolean(wanted))
        except TypeError:
            raise ValueError("lifeboat_require_online must be true or false") from None

    def _advance(self, state: State, stage: str) -> State:
        """Return the state after a batch. The rollout halts if a canary failed or the failure budget is spent."""
        # The batch's own list lacks a host that Ansible has dropped.
        dropped = set(self._variables["ansible_play_hosts_all"]) - set(self._variables["ansible_play_hosts"])
        taken = {*self._variables["ansible_play_batch"], *dropped} & {*state["stages"].get(stage, ())}
        done = self._hosts(state, [name for name in state["waiting"] if name in taken])
        state["waiting"] = [name for name in state["waiting"] if name not in taken]
        state["failed"] += [host.name for host in done if host.failed_attempt]
        state.update(batch=state["batch"] + 1, passed=state["passed"] + sum(host.passed for host in done))
        rules = schedule.RolloutRules(**state["rules"])
        if state["waiting"] and not (state["check_mode"] or state["halted"]):
            state["halted"] = schedule.reason_to_halt(rules, state["failed"], last_was_canary=stage == "canary")
            if state["halted"]:
                failed = self._hosts(state, state["failed"])
                waiting = self._hosts(state, state["waiting"])
                continuing = (
                    host for host in waiting if schedule.continues_after_halt(host, state["playbook"], failed)
                )
                state["waiting"] = [host.name for host in continuing]
        passed = rules.canaries if state["halted"] else state["passed"]
        return {**state, "stages": schedule.stages(rules, passed, state["waiting"], state["stations"])}

    def _summarize(self, state: State, *, is_finished: bool) -> dict[str, Any]:
        """Return the report, the hosts that fail the playbook, and each host's results."""
        hosts = self._hosts(state, state["hosts"])
        run = run_of(state)
        measured = set(state["measured"] if is_finished else ())
        required = set(state["required"])
        for host in (host for host in hosts if host.name in measured):
            written = self._variables["hostvars"][host.name].get("__lifeboat_metrics") or {}
            if written.get("msg"):
                host.notes.append(f"its metrics were not written: {written['msg']}")
        failing = [host.name for host in hosts if host.fails(run.goal, require_online=host.name in required)]
        # If every host of the last play failed, Ansible would end the user's playbook for the others too.
        survivor = [name for name in self._variables["ansible_play_hosts"] if name not in failing][:1]
        run_entry = {key: state[key] for key in ("id", "playbook", "check_mode", "started", "halted", "since")}
        run_entry["finished"] = _now() if is_finished else None
        report = build([run_entry], [host.entry(run) for host in hosts])
        if is_finished and not state["check_mode"]:
            has_seen_one = any(host.sandboxes for host in hosts)
            self._alert(report, state, is_well=has_seen_one and not (failing or report["summary"]["needs_operator"]))
        return {
            "report": report,
            "failing": {host["name"]: host["outcome"] for host in report["hosts"] if host["name"] in failing},
            "judged": [*failing, *survivor] if failing else [],
            "by_host": {host.name: host.results for host in hosts},
        }
