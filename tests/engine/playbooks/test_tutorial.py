"""The tutorial, followed as it is written but for the names in it."""

import json
import re
import subprocess

from support.collection import CHECKOUT, PYTHON
from support.documents import manual

TEXT = (CHECKOUT / "docs/tutorial.md").read_text()


def shape(line):
    """Return a pattern for a line of output, whatever its times and its columns' widths."""
    return r"\s+".join(re.sub(r"^1(\\\.4)?$", r"[0-9.]+", re.escape(word)) for word in line.split()).replace(
        "second", "seconds?"
    )


def test_the_tutorial_prints_what_it_shows(lifeboat, box, store, tmp_path):
    def filled_in(text):
        return re.sub(r"(?<!/)\bnotes\b", box.name, text).replace("busybox", box.image)

    (inventory,) = manual.examples(TEXT, "yaml")
    (tmp_path / "inventory.yml").write_text(filled_in(inventory))
    (tmp_path / "host_vars").mkdir()
    own = {
        "ansible_python_interpreter": PYTHON,
        "lifeboat_report_dir": str(tmp_path),
        "lifeboat_options": {"store": str(store)},
    }
    (tmp_path / "host_vars/localhost.json").write_text(json.dumps(own))
    # A network is costly.
    script = filled_in("\n".join(manual.commands(TEXT))).replace("--detach", "--detach --network=none")
    done = subprocess.run(
        ["sh", "-ec", script],
        cwd=tmp_path,
        env=lifeboat.ansible_env(tmp_path),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    shown = [shape(line) for example in manual.examples(filled_in(TEXT), "text") for line in example.splitlines()]
    assert re.search(".*".join(shown), done.stdout, re.DOTALL), done.stdout
    assert " safety " in done.stdout
    assert not re.search("^(PLAY|TASK|ok:|skipping:)", done.stdout, re.MULTILINE)
    assert done.stdout.count("SANDBOX  ") == 5
    assert box.all() == []
