"""docs/errors.md, and the tool that generates its tables."""

import os
import re
import subprocess
import sys

import pytest
import yaml
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.core.errors import Code
from ansible_collections.lifeboat.recovery.plugins.plugin_utils._fleet.backup_faults import HINTS
from support.collection import CHECKOUT, COLLECTIONS

RUNBOOK = (CHECKOUT / "docs/errors.md").read_text()
MEANINGS = (CHECKOUT / "tools/runbook.yml").read_text()


def generate(page, *options):
    command = [sys.executable, "-m", "tools.runbook", page, *options]
    env = {**os.environ, "PYTHONPATH": str(COLLECTIONS)}
    return subprocess.run(command, cwd=CHECKOUT, env=env, capture_output=True, text=True)


@pytest.fixture
def page(tmp_path):
    """Return a copy of the runbook that lacks the rows of its codes."""
    file = tmp_path / "errors.md"
    file.write_text(re.sub(r"(?s)(<!-- Table .*?-->\n).*?(<!-- End )", r"\1\2", RUNBOOK))
    assert "| `invalid-input` |" not in file.read_text()
    return file


def test_the_runbook_is_not_stale(page):
    done = generate(page)
    assert done.returncode == 0, done.stderr
    assert page.read_text() == RUNBOOK, "run ./dev docs"


def test_a_row_has_the_layer_and_the_hint_of_the_source():
    rows = {code: cells.split(" | ") for code, cells in re.findall(r"(?m)^\| `([a-z-]+)` \| (.*) \|$", RUNBOOK)}
    for code in Code:
        layer, _meaning, step = rows[code.public_name]
        assert layer == code.layer
        assert step.startswith(code.hint)
    for code, hint in HINTS.items():
        _meaning, step = rows[code]
        assert step.startswith(hint)


@pytest.mark.parametrize(
    ("table", "code", "entry", "complaint"),
    [
        ("container", "image-missing", None, "has no meaning"),
        ("report", "host-lost", None, "has no meaning"),
        ("findings", "state-shrunk", None, "has no meaning"),
        ("container", "image-missing", {"advice": "Pull it."}, "has no meaning"),
        ("container", "image-mislaid", {"meaning": "It is gone."}, "has a meaning, but the source has no such code"),
        ("findings", "state-shrunk", {"meaning": "It shrank."}, "needs advice"),
        ("container", "image-missing", {"meaning": "It is gone.", "advise": "Pull it."}, "has a key other than"),
        ("state", "image-missing", {"meaning": "It is gone."}, "is in more than one table"),
    ],
)
def test_meanings_that_disagree_with_the_source_are_refused(tmp_path, page, table, code, entry, complaint):
    tables, before = yaml.safe_load(MEANINGS), page.read_text()
    if entry is None:
        del tables[table][code]
    else:
        tables[table][code] = entry
    (tmp_path / "meanings.yml").write_text(yaml.safe_dump(tables))
    done = generate(page, "--meanings", tmp_path / "meanings.yml")
    assert done.returncode == 1
    assert f"`{code}` {complaint}" in done.stderr
    assert page.read_text() == before


def test_markers_that_disagree_with_the_meanings_are_refused(page):
    page.write_text(page.read_text().replace('"findings"', '"notes"'))
    done = generate(page)
    assert done.returncode == 1
    assert "`findings` is a table that has no pair of markers" in done.stderr
    assert "`notes` is marked in the page, but there is no such table" in done.stderr
