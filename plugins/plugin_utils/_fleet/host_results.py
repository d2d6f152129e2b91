"""Add to a diagnosed host what happened at its turn."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ...module_utils._lifeboat.core.text import some_of
from .entries import Host, Key, Run, defer_remaining, diagnosed_host, key_of, mark_offline, outcome_of, sandbox_entry
from .results import Result, calls_of, error, error_of, unreachable

# A sandbox, and the keys of its entry that the work decides.
SandboxResult = tuple[Key, dict[str, Any]]

_UNEXPECTED = ("task-failed", "host-unprepared", "internal-error")
_KEEP_RUN_STATE = ("recreate", "rollback", "restore")
_RUN_AGAIN = "Run `ansible-playbook lifeboat.recovery.{}`."


def host_after_turn(run: Run, name: str, choice: Result, diagnosis: Result, awake: Result, turn: Result) -> Host:
    """Return a host with its diagnosis and the results of its turn, if it had one.

    `awake` and `turn` may be left over from an earlier playbook of the same process, and count only with this run's ID.
    """
    host = diagnosed_host(name, diagnosis, choice, run.absent.get(name, ()))
    _leave_earlier_upgrades(host, run)
    if turn.get("run") == run.id:
        host.batch = int(turn["batch"])
        if why := unreachable([awake, *calls_of(turn["before"])]):
            return mark_offline(host, why)
        _add_turn(host, run, turn)
        _leave_earlier_upgrades(host, run)
    elif run.id in awake.get("stdout", ""):
        _mark_lost(host, "its turn began and did not end")
    elif run.halted:
        defer_remaining(host, "the rollout halted", f"Fix what halted it. {_RUN_AGAIN.format(run.goal)}")
    return host


def _leave_earlier_upgrades(host: Host, run: Run) -> None:
    """In a rollback, say why a sandbox that has no upgrade to undo is left as it is."""
    for key, sandbox in host.sandboxes.items() if run.goal == "rollback" else ():
        if key in host.tried or key in host.undiagnosed:
            continue
        if sandbox["name"] in run.not_to_undo.get(host.name, ()):
            host.due.discard(key)
            sandbox.update(sandbox["as_seen"])
            note = "it is left as it is, since its last upgrade was an earlier one; to undo that, choose it alone"
        elif not sandbox["image_id"]:
            host.undiagnosed.add(key)
            note = "nothing was undone, since its container could not be looked at"
        elif sandbox["upgrade"] and not sandbox["upgrade"]["is_undone"]:
            continue
        else:
            note = (
                "its last upgrade failed, or has been undone already"
                if sandbox["upgrade"]
                else "it has no upgrade to undo"
            )
        sandbox["notes"] += [] if note in sandbox["notes"] else [note]


def _mark_lost(host: Host, why: str) -> None:
    """Record that contact with the host was lost during its turn."""
    host.is_lost = True
    hint = f"Bring it back on the network. {_RUN_AGAIN.format('recover')}"
    fault = error("host-lost", f"contact was lost in the middle of the work: {why}", hint)
    host.problems.append(fault)
    for key in host.due - host.tried:
        host.sandboxes[key].update(outcome="needs_operator", error=fault, healthy=None)


def _add_turn(host: Host, run: Run, turn: Result) -> None:
    """Update the host from the calls of its turn, and from the diagnosis that followed them."""
    after = diagnosed_host(host.name, turn["after"], absent=run.absent.get(host.name, ()))
    were_down = {key for key in host.sandboxes if _is_down(host, key)}
    fresh = after.sandboxes.keys() - after.undiagnosed
    for key in fresh:
        # The log of the crash that this turn has repaired.
        log = after.sandboxes[key]["log"] or host.sandboxes.get(key, {}).get("log")
        host.sandboxes[key] = {**after.sandboxes[key], "log": log}
    if fresh:
        host.timer_faults = after.timer_faults
    host.answered_after_turn = not after.is_offline
    calls = calls_of(turn["calls"])
    failure = turn["failure"]
    if run.goal == "recreate":
        done = list(_results_of_recreate(run, turn["recreated"], failure))
        calls = [step for record in turn["recreated"] for step in record["steps"]]
    else:
        done = list(_results_of_recover(calls) if run.goal == "recover" else _results_of_calls(run, calls))
    host.failed_calls = {key for key, facts in done if facts["error"]}
    for key, facts in done:
        # A recreate and a restore leave a sandbox stopped if they found it so.
        should_be_up = facts["outcome"] == "repaired" and not (run.goal in _KEEP_RUN_STATE and key in were_down)
        _merge_result(host, key, facts, is_seen_after_repair=should_be_up and key in fresh and run.goal != "backup")
    if run.goal in ("backup", "restore"):
        _add_backup_notes(host, run, calls)
    faults = [facts["error"] for _key, facts in done if facts["error"]]
    host.has_unexpected_failure = any(fault["code"] in _UNEXPECTED for fault in faults)
    if why := unreachable(calls):
        _mark_lost(host, why)
    elif failure:
        if not faults:
            _add_host_failure(host, failure, has_begun=bool(done))
        defer_remaining(host, "something else failed on this host", _RUN_AGAIN.format(run.goal))


def _add_backup_notes(host: Host, run: Run, calls: list[Result]) -> None:
    """Add notes on what a backup or restore did to the sandboxes that it succeeded for."""
    for call in calls:
        if not (item := call.get("__lifeboat_call")) or call.get("failed") or call.get("unreachable"):
            continue
        sandbox = host.sandboxes[key_of(item["subject"], item["address"])]
        backup = call.get("backup") or {}
        if sandbox["outcome"] == "healthy" or (run.goal, sandbox["outcome"]) == ("backup", "repaired"):
            sandbox.update(sandbox["as_seen"])
        taken = backup.get("id")
        newer = call.get("passed_over") or ()
        safety = call.get("safety_backup_id")
        repeat = f"nothing was restored: backup {taken} was put in before; to do it again, set lifeboat_force"
        notes = {
            f"its backup is not good: it {backup.get('flaw')}": run.goal == "backup" and backup.get("flaw"),
            f"the newer {some_of(newer)} is not good, so backup {taken} was taken": newer,
            repeat: call.get("is_repeat"),
            f"to undo the restore, restore backup {safety} with the same `paths`": safety,
            f"not restored: {some_of([each['path'] for each in call.get('left_out') or ()])}": call.get("left_out"),
        }
        sandbox["notes"] += [note for note, applies in notes.items() if applies]


def _is_down(host: Host, key: Key, layers: tuple[str, ...] = ("phase", "container")) -> bool:
    """Return whether one of these layers of the sandbox has failed."""
    return any(layer["name"] in layers and layer["status"] == "failed" for layer in host.sandboxes[key]["layers"])


def _merge_result(host: Host, key: Key, facts: dict[str, Any], *, is_seen_after_repair: bool) -> None:
    """Merge a call's result into the sandbox's entry. A sandbox that is down again after a repair needs an operator."""
    sandbox = host.sandboxes.setdefault(key, sandbox_entry(facts))
    host.tried.add(key)
    sandbox["notes"] += _notes_on_left_out(facts.pop("left_out", None) or [])
    if is_seen_after_repair and (fault := sandbox["error"]):
        relapse = {**fault, "msg": f"right after the change: {fault['msg']}"}
        if _is_down(host, key, ("phase", "container", "agent")) and fault["code"] != "sandbox-busy":
            facts = {**facts, "outcome": "needs_operator", "error": relapse}
        else:
            sandbox["notes"].append(f"{relapse['msg']} [{fault['code']}]")
    if facts["outcome"] == "planned":
        facts = {**facts, "error": sandbox["error"], "plan": [action["action"] for action in facts["actions"]]}
    elif facts["outcome"] != "deferred":
        sandbox["plan"] = []
    sandbox.update({name: value for name, value in facts.items() if name not in ("name", "user")})


def _notes_on_left_out(left_out: list[Result]) -> list[str]:
    """Return notes on the paths that a recreate or its rollback left out."""
    stayed = [each["path"] for each in left_out if each["reason"] == "not-put-back"]
    left = [each["path"] for each in left_out if each["reason"] != "not-put-back"]
    notes = {
        f"the new container lacks {some_of(left)}": left,
        f"the rollback did not put back {some_of(stayed)}, whose earlier files are in the held backup": stayed,
    }
    return [note for note, applies in notes.items() if applies]


def _add_host_failure(host: Host, failure: Result, *, has_begun: bool) -> None:
    """Record a failed task that belongs to no sandbox. A failure that the diagnosis foresaw spends no budget."""
    failed = [call for call in calls_of(failure) if call.get("failed")]
    faults = [error_of(call) for call in failed if "host" not in call]
    if not faults and not host.problems:
        faults = [error_of(failure)]
    if host.problems or host.undiagnosed:
        faults = [fault for fault in faults if has_begun and fault["code"] != "task-failed"]
    known = {fault["msg"] for fault in (*host.problems, *(each["error"] for each in host.sandboxes.values())) if fault}
    host.problems += [fault for fault in faults if fault["msg"] not in known]
    host.has_unexpected_failure = any(fault["code"] in _UNEXPECTED for fault in faults)


def _results_of_recover(calls: list[Result]) -> Iterator[SandboxResult]:
    """Yield each sandbox's result from the calls of `sandbox_recover`."""
    for call in calls:
        subject = call.get("__lifeboat_subject") or {"name": None}
        for found in call.get("sandboxes", ()):
            facts = {key: found[key] for key in ("name", "outcome", "actions", "gaps", "seconds", "error")}
            known = {key: found[key] for key in ("container_id",) if found[key]}
            known["left_out"] = found.get("left_out")
            yield key_of(subject, found), {**facts, **known, "user": subject["user"]}
        if call.get("failed") and not call.get("sandboxes") and subject["name"] is not None:
            yield key_of(subject, {}), _facts(subject, list(call.get("actions", ())), "needs_operator", error_of(call))


def _facts(subject: Result, actions: list[Any], outcome: str, fault: Any = None) -> dict[str, Any]:
    """Return the keys of a sandbox's entry that a call decides. With a `fault`, that decides the outcome."""
    is_undone = any(action["action"] == "roll-back" for action in actions)
    if fault:
        outcome = "rolled_back" if is_undone and fault["code"] != "rollback-failed" else outcome_of(fault)
    return {"name": subject["name"], "user": subject["user"], "outcome": outcome, "actions": actions, "error": fault}


def _success(run: Run, actions: list[Any]) -> str:
    """Return the outcome of a call that succeeded."""
    if run.check_mode and actions:
        return "planned"
    if run.goal == "stop":
        return "stopped"
    return "repaired" if actions else "healthy"


def _results_of_calls(run: Run, calls: list[Result]) -> Iterator[SandboxResult]:
    """Yield each sandbox's result from the calls of a start, stop, backup, restore or rollback."""
    for call in calls:
        if (item := call.get("__lifeboat_call")) and not call.get("unreachable"):
            actions = list(call.get("actions", ()))
            fault = error_of(call) if call.get("failed") else None
            subject = {**item["subject"], **item["address"]}
            facts = {**_facts(subject, actions, _success(run, actions), fault), **_images([call])}
            yield key_of(item["subject"], item["address"]), facts


def _images(calls: list[Result]) -> dict[str, Any]:
    """Return the key of an entry that says from which image to which a transaction went, if they differ."""
    tx: Result = next(
        (call["transaction"] for call in reversed(calls) if call.get("transaction") and call.get("actions")), {}
    )
    keys = ("old_image", "old_image_id", "new_image", "new_image_id", "rewound_to")
    return {"images": {key: tx[key] for key in keys}} if tx.get("old_image_id") != tx.get("new_image_id") else {}


def _results_of_recreate(run: Run, records: list[Result], failure: Result) -> Iterator[SandboxResult]:
    """Yield each sandbox's result from the records of the role recreate, which ends at the first failure."""
    for record in records:
        steps = record["steps"]
        if unreachable(steps):
            return
        actions = [action for step in steps for action in step.get("actions", ())]
        # The role continues after a deferral.
        fault = next((error_of(step) for step in steps if step.get("error")), None)
        if failure and record is records[-1]:
            stuck = [step for step in steps if (step.get("error") or {}).get("code") == "rollback-failed"]
            fault = error_of(next(iter(stuck), record["first"] or failure))
            if fault["code"] == "task-failed" and not steps and record["sandbox"]["container_id"] is None:
                fault = record["sandbox"]["error"]
        facts = _facts({**record["subject"], "name": record["sandbox"]["name"]}, actions, _success(run, actions), fault)
        facts["gaps"] = next((step["gaps"] for step in reversed(steps) if step.get("gaps")), None)
        is_undone = any(action["action"] == "roll-back" for action in actions)
        left_out = (each for step in steps for each in step.get("left_out") or ())
        facts["left_out"] = [each for each in left_out if (each["reason"] == "not-put-back") == is_undone]
        yield (
            key_of(record["subject"], record["sandbox"]),
            {**facts, **_images(steps), "seconds": round(float(record["seconds"]), 2)},
        )
