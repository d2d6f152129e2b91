"""The options that a suggested command repeats."""

import pytest
from ansible import context
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.watch.watch_paths import LAUNCHER_VARIABLE
from ansible_collections.lifeboat.recovery.plugins.plugin_utils._invocation import invocation_of
from ansible_collections.lifeboat.recovery.plugins.plugin_utils._report import table
from ansible_collections.lifeboat.recovery.plugins.plugin_utils._report.advice import Invocation
from ansible_collections.lifeboat.recovery.plugins.plugin_utils._report.merging import merge
from support.documents.reports import OFFLINE, host, report, sandbox


@pytest.mark.parametrize(
    "setting",
    [
        "lifeboat_watch_repository=https://u:hunter2@git.example/r",
        '{"lifeboat_watch_environment": {"A": "hunter2"}}',
        "lifeboat_notes=https://u:hunter2@git.example/r",
        "@/data/lifeboat/watch/run/variables.json",
    ],
    ids=["repository", "environment", "secret", "file of a unit"],
)
def test_secrets_and_the_watchs_variables_file_are_not_repeated(monkeypatch, setting):
    monkeypatch.setattr(context, "CLIARGS", {"extra_vars": ["@variables.json", setting, "lifeboat_force=true"]})
    assert invocation_of(None).options == ["-e", "@variables.json", "-e", "lifeboat_force=true"]


def test_a_units_report_suggests_its_script_and_not_its_inventory_or_variables(monkeypatch):
    given = {"inventory": ["desk,"], "connection": "local", "extra_vars": ["@variables.json", "lifeboat_force=true"]}
    monkeypatch.setattr(context, "CLIARGS", given)
    monkeypatch.setenv(LAUNCHER_VARIABLE, "/home/a b/lifeboat-watch")
    planned = report(host("desk", sandbox("planned", plan=["start"])), playbook="status")
    lines = table.lines(planned, invocation_of(planned["runs"][0]["id"]))
    assert [line.partition("next: ")[2] for line in lines if "next: " in line] == [
        "sh '/home/a b/lifeboat-watch' play recover -e lifeboat_force=true -e lifeboat_names=helpdesk"
    ]


def test_a_row_of_another_run_does_not_get_this_runs_image():
    def recreate(name, minute):
        hosts = host(name, sandbox("planned", plan=["recreate"])), host(f"{name}-off", problems=[OFFLINE])
        return report(*hosts, playbook="recreate", minute=minute)

    old, new = recreate("old", 0), recreate("new", 5)
    lines = table.lines(merge([old, new]), Invocation(["-i", "h", "-e", "lifeboat_image=B"], new["runs"][0]["id"]))
    assert [line.partition("lifeboat.recovery.")[2] for line in lines if "next: " in line] == [
        "recreate --limit new -i h -e lifeboat_image=B -e lifeboat_names=helpdesk",
        "status --limit old -i h -e lifeboat_names=helpdesk",
        "recreate --limit new-off -i h -e lifeboat_image=B",
        "status --limit old-off -i h",
    ]
