"""What the table tells someone who runs the playbooks and has never seen a module."""

import pytest
from ansible_collections.lifeboat.recovery.plugins.plugin_utils._report import table
from ansible_collections.lifeboat.recovery.plugins.plugin_utils._report.advice import Invocation
from support.documents.reports import error, host, report, sandbox, steps


def shown(*hosts, **run):
    made = report(*hosts, **run)
    return [line.strip() for line in table.lines(made, Invocation(run=made["runs"][0]["id"]))]


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("engine-unreachable", "or set `docker_host`. `docker_host` goes in lifeboat_options."),
        ("state-path-invalid", "`paths` and `excludes` go in lifeboat_options."),
        ("backup-identity-mismatch", "or set `lifeboat_allow_other_identity`."),
        ("engine-permission-denied", "lifeboat_users chooses the user."),
        ("openshell-failed", "`openshell sandbox list`."),
        ("restic-missing", "recovery.host --limit ws1 -e lifeboat_host_restic=true"),
    ],
)
def test_a_hint_says_how_a_playbook_takes_the_option(code, advice):
    lines = shown(host("ws1", sandbox("needs_operator", error=error(code))))
    assert any(line.endswith(advice) for line in lines), lines


def test_a_rollback_does_not_point_to_the_originals_log():
    fields = {"error": error("agent-unhealthy"), "container_id": "ab" * 32}
    undone = "\n".join(shown(host("ws1", sandbox("rolled_back", actions=steps("prove", "roll-back"), **fields))))
    assert "docker logs" not in undone
    assert "The replacement left no log" in undone
    assert "`docker logs abababababab`" in "\n".join(shown(host("ws1", sandbox("needs_operator", **fields))))


def test_finding_nothing_says_whose_sandboxes_were_looked_for_and_how_to_find_others():
    lines = shown(host("ws1", users=["root"]))
    assert lines[-2].endswith("No OpenShell sandboxes of root.")
    assert "lifeboat_names" in lines[-1]
    for others in (
        [host("ws1", users=["root"]), host("ws2", sandbox())],
        [host("ws1", users=["root"], problems=[error("engine-unreachable")])],
    ):
        assert "must be named" not in shown(*others)[-1]


@pytest.mark.parametrize(("outcome", "line"), [("planned", "would put B in"), ("repaired", "restore: put B in")])
def test_a_restore_names_its_backup(outcome, line):
    restored = sandbox(outcome, plan=["restore"], actions=[{"action": "restore", "detail": "put B in"}])
    assert line in shown(host("ws1", restored), playbook="restore")
