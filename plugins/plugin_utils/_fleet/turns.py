"""Add to a diagnosed host what happened at its turn."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ...module_utils._lifeboat.core.text import some_of
from .entries import Host, Key, Run, described, diagnosed, key_of, offline, outcome_of, passed_over
from .results import Result, calls_of, error, error_of, unreachable

# A sandbox, and the keys of its entry that the work decides.
Done = tuple[Key, dict[str, Any]]

_UNFORESEEN = ("task-failed", "host-unprepared", "internal-error")
_KEEP_RUN_STATE = ("recreate", "restore")
_AGAIN = "Run `ansible-playbook lifeboat.recovery.{}`."


def host_after(run: Run, name: str, look: Result, awake: Result, turn: Result) -> Host:
    """`awake` and `turn` may be left from an earlier playbook of the same process, and count only with our ID."""
    host = diagnosed(name, look)
    if turn.get("run") == run.id:
        host.batch = int(turn["batch"])
        if why := unreachable([awake, *calls_of(turn["before"])]):
            return offline(host, why)
        _take_turn(host, run, turn)
    elif awake.get("ping") == run.id:
        _lose(host, "its turn began and did not end")
    elif run.halted:
        passed_over(host, "the rollout halted", f"Mend what halted it. {_AGAIN.format(run.goal)}")
    return host


def _lose(host: Host, why: str) -> None:
    host.is_lost = True
    hint = f"Bring it back on the network. {_AGAIN.format('recover')}"
    fault = error("host-lost", f"contact was lost in the middle of the work: {why}", hint)
    host.problems.append(fault)
    for key in host.due - host.tried:
        host.sandboxes[key].update(outcome="needs_operator", error=fault, healthy=None)


def _take_turn(host: Host, run: Run, turn: Result) -> None:
    after, were_down = diagnosed(host.name, turn["after"]), {key for key in host.sandboxes if _is_down(host, key)}
    fresh = after.sandboxes.keys() - after.mistaken
    host.sandboxes.update({key: after.sandboxes[key] for key in fresh})
    host.has_answered_since = not after.is_offline
    calls, failure = calls_of(turn["calls"]), turn["failure"]
    if run.goal == "recreate":
        done = list(_recreated(run, turn["recreated"], failure))
        calls = [step for record in turn["recreated"] for step in record["steps"]]
    else:
        done = list(_recovered(calls) if run.goal == "recover" else _reached(run, calls))
    host.faulted = {key for key, facts in done if facts["error"]}
    for key, facts in done:
        # These give back the run state that they found.
        should_be_up = facts["outcome"] == "repaired" and not (run.goal in _KEEP_RUN_STATE and key in were_down)
        _settle(host, key, facts, is_seen_after_repair=should_be_up and key in fresh and run.goal != "backup")
    _add_news_of_backups(host, run, calls)
    faults = [facts["error"] for _key, facts in done if facts["error"]]
    host.broke_down = any(fault["code"] in _UNFORESEEN for fault in faults)
    if why := unreachable(calls):
        _lose(host, why)
    elif failure:
        if not faults:
            _explain(host, failure, has_begun=bool(done))
        passed_over(host, "something else failed on this host", _AGAIN.format(run.goal))


def _add_news_of_backups(host: Host, run: Run, calls: list[Result]) -> None:
    for call in calls if run.goal in ("backup", "restore") else ():
        if not (item := call.get("__lifeboat_call")) or call.get("failed") or call.get("unreachable"):
            continue
        sandbox, backup = host.sandboxes[key_of(item["subject"], item["address"])], call.get("backup") or {}
        if sandbox["outcome"] == "healthy" or (run.goal, sandbox["outcome"]) == ("backup", "repaired"):
            sandbox.update(sandbox["as_seen"])
        taken, newer, safety = backup.get("id"), call.get("passed_over") or (), call.get("safety_backup_id")
        repeat = f"nothing was restored: backup {taken} was put in before; to do it again, set lifeboat_force"
        news = {
            f"its backup is not good: it {backup.get('flaw')}": run.goal == "backup" and backup.get("flaw"),
            f"the newer {some_of(newer)} is not good, so backup {taken} was taken": newer,
            repeat: call.get("is_repeat"),
            f"to undo the restore, restore backup {safety} with the same `paths`": safety,
            f"not restored: {some_of([each['path'] for each in call.get('left_out') or ()])}": call.get("left_out"),
        }
        sandbox["notes"] += [note for note, applies in news.items() if applies]


def _is_down(host: Host, key: Key, layers: tuple[str, ...] = ("phase", "container")) -> bool:
    return any(layer["name"] in layers and layer["status"] == "failed" for layer in host.sandboxes[key]["layers"])


def _settle(host: Host, key: Key, facts: dict[str, Any], *, is_seen_after_repair: bool) -> None:
    sandbox = host.sandboxes.setdefault(key, described(facts))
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
    stayed = [each["path"] for each in left_out if each["reason"] == "not-put-back"]
    left = [each["path"] for each in left_out if each["reason"] != "not-put-back"]
    notes = {
        f"the new container lacks {some_of(left)}": left,
        f"the rollback did not put back {some_of(stayed)}, whose earlier files are in the held backup": stayed,
    }
    return [note for note, applies in notes.items() if applies]


def _explain(host: Host, failure: Result, *, has_begun: bool) -> None:
    """A task failed that was no sandbox's. What the diagnosis had foreseen spends no budget."""
    failed = [call for call in calls_of(failure) if call.get("failed")]
    faults = [error_of(call) for call in failed if "host" not in call] or ([] if host.problems else [error_of(failure)])
    if host.problems or host.mistaken:
        faults = [fault for fault in faults if has_begun and fault["code"] != "task-failed"]
    known = {fault["msg"] for fault in (*host.problems, *(each["error"] for each in host.sandboxes.values())) if fault}
    host.problems += [fault for fault in faults if fault["msg"] not in known]
    host.broke_down = any(fault["code"] in _UNFORESEEN for fault in faults)


def _recovered(calls: list[Result]) -> Iterator[Done]:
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
    is_undone = any(action["action"] == "roll-back" for action in actions)
    if fault:
        outcome = "rolled_back" if is_undone and fault["code"] != "rollback-failed" else outcome_of(fault)
    return {"name": subject["name"], "user": subject["user"], "outcome": outcome, "actions": actions, "error": fault}


def _success(run: Run, actions: list[Any]) -> str:
    if run.check_mode and actions:
        return "planned"
    return "stopped" if run.goal == "stop" else "repaired" if actions else "healthy"


def _reached(run: Run, calls: list[Result]) -> Iterator[Done]:
    for call in calls:
        if (item := call.get("__lifeboat_call")) and not call.get("unreachable"):
            actions, fault = list(call.get("actions", ())), error_of(call) if call.get("failed") else None
            subject = {**item["subject"], **item["address"]}
            yield key_of(item["subject"], item["address"]), _facts(subject, actions, _success(run, actions), fault)


def _recreated(run: Run, records: list[Result], failure: Result) -> Iterator[Done]:
    """The role ends at the first sandbox that fails."""
    for record in records:
        steps = record["steps"]
        if unreachable(steps):
            return
        actions = [action for step in steps for action in step.get("actions", ())]
        # The role goes on after a deferral.
        fault = next((error_of(step) for step in steps if step.get("error")), None)
        if failure and record is records[-1]:
            stuck = [step for step in steps if (step.get("error") or {}).get("code") == "rollback-failed"]
            fault = error_of(next(iter(stuck), record["first"] or failure))
            if fault["code"] == "task-failed" and not steps:
                fault = record["sandbox"]["error"] if record["sandbox"]["container_id"] is None else fault
        facts = _facts({**record["subject"], "name": record["sandbox"]["name"]}, actions, _success(run, actions), fault)
        facts["gaps"] = next((step["gaps"] for step in reversed(steps) if step.get("gaps")), None)
        is_undone = any(action["action"] == "roll-back" for action in actions)
        left_out = (each for step in steps for each in step.get("left_out") or ())
        facts["left_out"] = [each for each in left_out if (each["reason"] == "not-put-back") == is_undone]
        yield key_of(record["subject"], record["sandbox"]), {**facts, "seconds": round(float(record["seconds"]), 2)}
