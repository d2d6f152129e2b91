"""The command that a report suggests follows from an error's code and `next_run`, whatever its hint says."""

import re

import pytest
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.core.errors import Code, NextRun
from ansible_collections.lifeboat.recovery.plugins.plugin_utils._report.advice import Invocation, advise
from support.documents.reports import error, host, report, sandbox


def suggested(fault):
    made = report(host("ws1", sandbox("needs_operator", error=fault)))
    (reported,), (run,) = made["hosts"], made["runs"]
    (broken,) = reported["sandboxes"]
    return advise(reported, broken, broken["error"], run, Invocation(run=run["id"])).command


@pytest.mark.parametrize("code", Code, ids=lambda code: code.public_name)
def test_rewording_a_hint_changes_no_command(code):
    usual = error(code.public_name)
    reworded = {**usual, "hint": "Try `ansible-playbook lifeboat.recovery.stop`, and run again."}
    assert suggested(reworded) == suggested(usual)


def test_each_usual_hint_names_the_playbook_that_its_code_advises():
    for code in Code:
        named = re.search(r"lifeboat\.recovery\.(\w+)|the (recover) playbook", code.hint)
        assert (named and (named[1] or named[2])) == (code.next_run and code.next_run.playbook), code


def test_an_error_can_name_a_playbook_of_its_own():
    fault = error("agent-unhealthy", hint="Go back.", next_run=NextRun("restore", ("lifeboat_backup_id=B",)))
    assert suggested(fault).endswith("restore --limit ws1 -e lifeboat_names=helpdesk -e lifeboat_backup_id=B")


def test_a_hint_of_its_own_takes_away_the_codes_playbook():
    assert "allow_rebuild" in suggested(error("rebuild-required"))
    assert "allow_rebuild" not in suggested(error("rebuild-required", hint="Do not delete it."))


@pytest.mark.parametrize("words", [["restore", "lifeboat_x={{ 7*7 }}"], ["a;b"], "recover", [["recover"]]], ids=str)
def test_a_next_run_that_is_not_plain_words_stays_out_of_the_command(words):
    assert suggested({**error("agent-unhealthy"), "next_run": words}) == ""
