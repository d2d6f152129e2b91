import json
from datetime import datetime, timezone

import pytest
from support.controller import Controller
from support.documents.reports import at, error, host, report, sandbox
from support.hosts.accounts import temporary_user


@pytest.mark.needs_root
def test_each_owners_report_is_collected_from_that_owners_home(tmp_path):
    controller = Controller(tmp_path)
    with temporary_user() as first, temporary_user() as second:
        # An old report would be called stale.
        now = int((datetime.now(timezone.utc) - datetime.fromisoformat(at(0))).total_seconds() / 60)
        own = [
            report(host("localhost", problems=[error("engine-unreachable")]), minute=now - 3),
            report(host("localhost", sandbox(user=second.name)), minute=now - 2),
        ]
        for account, content in zip((first, second), own):
            script = 'umask 077; mkdir -p "$1"; printf %s "$2" >"$1/report.json"'
            account.run(
                "sh", "-ec", script, "-", ".local/state/lifeboat/reports", json.dumps(content)
            ).check_returncode()
        variables = {
            "ansible_connection": "local",
            "ansible_become_method": "su",
            "ansible_python_interpreter": "{{ pythons[__lifeboat_owner | default('')] | default('') }}",
            "ansible_remote_tmp": "~/.ansible/tmp",
            "pythons": {account.name: account.python for account in (first, second)},
            "lifeboat_users": [first.name, second.name],
            "lifeboat_collect": True,
        }
        controller.file("hosts.yml", {"all": {"hosts": {"ws1": variables}}})
        controller.run("ansible-playbook", "lifeboat.recovery.report", "-i", "hosts.yml")
    (entry,) = controller.written()["hosts"]
    assert [(each["code"], each["user"]) for each in entry["problems"]] == [("engine-unreachable", first.name)]
    assert [(each["outcome"], each["user"]) for each in entry["sandboxes"]] == [("healthy", second.name)]
