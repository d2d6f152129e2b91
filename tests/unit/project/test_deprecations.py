"""The suite's own guard against Ansible's deprecation warnings."""

import subprocess
import sys

from support.collection import CHECKOUT

MODULE = """
from ansible.module_utils.basic import AnsibleModule

module = AnsibleModule({})
module.deprecate("this will go", version="9.0.0", collection_name="some.other")
module.exit_json()
"""
TESTS = """
from pathlib import Path

from support.controller import Controller


def test_warns():
    Controller(Path(__file__).parent).run("ansible", "localhost", "--module-path", ".", "--module-name", "dated")


def test_comes_next():
    pass
"""


def test_a_warning_fails_the_test_that_caused_it_and_no_other(tmp_path):
    (tmp_path / "dated.py").write_text(MODULE)
    (file := tmp_path / "test_inner.py").write_text(TESTS)
    options = ["--config-file", CHECKOUT / "pyproject.toml", "--basetemp", tmp_path / "inner", "-p", "no:cacheprovider"]
    done = subprocess.run([sys.executable, "-m", "pytest", *options, file], capture_output=True, text=True)
    assert "ERROR at teardown of test_warns" in done.stdout, done.stdout + done.stderr
    assert "Ansible warned of a deprecation: this will go" in done.stdout
    assert "2 passed, 1 error" in done.stdout
