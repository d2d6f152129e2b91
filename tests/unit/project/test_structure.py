"""Rules about the code and the docs that would otherwise rot."""

import ast
import importlib
import re

import pytest
import yaml
from ansible_collections.lifeboat.recovery.plugins.module_utils import _module
from ansible_collections.lifeboat.recovery.plugins.module_utils._lifeboat.core.errors import Code
from support.collection import CHECKOUT

PLUGINS = "ansible_collections.lifeboat.recovery.plugins"
PACKAGE = CHECKOUT / "plugins/module_utils/_lifeboat"
TOP_DOWN = [
    *("watch", "operations", "repair", "recreate", "restore", "lifecycle", "backups", "health", "sandbox", "owners"),
    *("nemoclaw", "openshell", "state", "engine", "host", "core"),
]
MODULES = sorted(file.stem for file in (CHECKOUT / "plugins/modules").glob("[!_]*.py"))


def imports_of(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield node.level, (node.module or "").partition(".")[0]
        elif isinstance(node, ast.Import):
            yield from ((0, alias.name.partition(".")[0]) for alias in node.names)


def test_imports_point_down_and_the_package_never_sees_ansible():
    assert {file.parent.name for file in PACKAGE.rglob("*.py")} == set(TOP_DOWN)
    for file in PACKAGE.rglob("*.py"):
        below = TOP_DOWN[TOP_DOWN.index(file.parent.name) + 1 :]
        for level, name in imports_of(file):
            assert level < 2 or (level == 2 and name in below), f"{file} imports {name}"
            assert name != "ansible", file
            assert name != "docker" or file.name == "connection.py", file


def test_the_action_group_holds_every_module():
    assert yaml.safe_load((CHECKOUT / "meta/runtime.yml").read_text())["action_groups"]["sandbox"] == MODULES


def shape(options, nested):
    facts = ("type", "elements", "default", "choices", "required")
    return {
        name: ([option.get(fact) for fact in facts], shape(option.get(nested, {}), nested))
        for name, option in options.items()
    }


@pytest.mark.parametrize("name", MODULES)
def test_a_modules_documentation_matches_its_options(name, monkeypatch):
    module, specs = importlib.import_module(f"{PLUGINS}.modules.{name}"), []
    monkeypatch.setattr(module, "run_module", lambda _operation, spec, **_rules: specs.append(spec))
    module.main()
    documentation = yaml.safe_load(module.DOCUMENTATION)
    documented = documentation["options"]
    for fragment in documentation["extends_documentation_fragment"]:
        source = importlib.import_module(f"{PLUGINS}.doc_fragments.{fragment.rpartition('.')[2]}")
        documented.update(yaml.safe_load(source.ModuleDocFragment.DOCUMENTATION)["options"])
    assert shape(documented, "suboptions") == shape({**_module.CONNECTION, **specs[0]}, "options")
    assert {"actions", "error"} < yaml.safe_load(module.RETURN).keys()
    examples = [task[key] or {} for task in yaml.safe_load(module.EXAMPLES) for key in task if key.endswith(f".{name}")]
    assert examples
    assert all(example.keys() <= documented.keys() for example in examples)


def runbook_rows(*columns):
    """The code and the given columns of each row that also has a meaning and a next step."""
    cells = " \\| ".join(["`([a-z-]+)`", *columns, "[^|\n]+", "[^|\n]+"])
    return re.findall(rf"(?m)^\| {cells} \|$", (CHECKOUT / "docs/errors.md").read_text())


def test_the_runbook_has_every_error_code_with_its_layer():
    assert sorted(runbook_rows(r"(\w+)")) == sorted((code.public_name, code.layer) for code in Code)


def test_the_runbook_has_every_finding_and_code_of_the_report():
    source = "".join(file.read_text() for file in (CHECKOUT / "plugins").rglob("*.py"))
    codes = re.findall(r'(?:\bfinding\(\s*|(?<![\w.])error\(\s*|"code": |code, hint = )"([a-z-]+)"', source)
    assert set(runbook_rows()) == set(codes)
