"""docs/reference, and the tool that generates it."""

import re
import shutil
import subprocess
import sys

import pytest
from support.collection import CHECKOUT

REFERENCE = CHECKOUT / "docs/reference"


def generate(checkout, directory):
    command = [sys.executable, "-m", "tools.reference", directory]
    return subprocess.run(command, cwd=checkout, capture_output=True, text=True)


def pages_in(directory):
    return {file.name: file.read_text() for file in directory.iterdir()}


def test_the_reference_is_not_stale(tmp_path):
    done = generate(CHECKOUT, tmp_path)
    assert done.returncode == 0, done.stderr
    assert pages_in(REFERENCE) == pages_in(tmp_path), "run ./dev docs"


def test_the_references_links_resolve():
    links = {link for page in pages_in(REFERENCE).values() for link in re.findall(r"\]\(([^)#:]+)[)#]", page)}
    assert "sandbox_recover_module.md" in links
    assert [link for link in links if not (REFERENCE / link).is_file()] == []


@pytest.mark.parametrize(
    ("file", "old", "new", "complaint"),
    [
        ("roles/watch/defaults/main.yml", "interval: 300", "interval: 5", "lifeboat_watch_interval another default"),
        ("roles/watch/defaults/main.yml", "---", "---\nlifeboat_new: 1", "lacks lifeboat_new"),
        ("plugins/modules/sandbox.py", "M(lifeboat.recovery.", "M(", "is not a FQCN"),
    ],
)
def test_documentation_that_is_wrong_is_refused(tmp_path, file, old, new, complaint):
    for directory in ("plugins", "roles", "tools"):
        shutil.copytree(CHECKOUT / directory, tmp_path / directory, ignore=shutil.ignore_patterns("module_utils"))
    (tmp_path / file).write_text((CHECKOUT / file).read_text().replace(old, new))
    done = generate(tmp_path, tmp_path / "reference")
    assert done.returncode == 1
    assert complaint in done.stderr
