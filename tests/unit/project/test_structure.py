"""Rules about the code and the docs that would otherwise rot."""

import ast
import collections
import functools
import graphlib
import importlib

import pytest
import yaml
from ansible_collections.lifeboat.recovery.plugins.module_utils import _module
from support.collection import CHECKOUT

PLUGINS = "ansible_collections.lifeboat.recovery.plugins"
PACKAGE = CHECKOUT / "plugins/module_utils/_lifeboat"
TOP_DOWN = [
    *(
        "watch",
        "operations",
        "monitoring",
        "repair",
        "recreate",
        "restore",
        "lifecycle",
        "backups",
        "health",
        "sandbox",
        "owners",
    ),
    *("nemoclaw", "openshell", "state", "engine", "host", "core"),
]
MODULES = sorted(file.stem for file in (CHECKOUT / "plugins/modules").glob("[!_]*.py"))


FILES = {".".join(file.relative_to(PACKAGE).with_suffix("").parts): file for file in PACKAGE.rglob("*.py")}


@functools.cache
def imports_of(name):
    """Return the package's own files that a file imports, and the other packages."""
    own, others = set(), set()
    for node in ast.walk(ast.parse(FILES[name].read_text())):
        if isinstance(node, ast.Import):
            others |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            others.add(node.module.partition(".")[0])
        elif isinstance(node, ast.ImportFrom):
            base = ".".join([*name.split(".")[: -node.level], *filter(None, [node.module])])
            own |= {base} if base in FILES else {f"{base}.{alias.name}" for alias in node.names}
    return own, others


def layer_of(name):
    return TOP_DOWN.index(name.partition(".")[0])


def test_imports_point_down_and_make_no_cycle():
    assert {name.partition(".")[0] for name in FILES} == set(TOP_DOWN)
    graph = {name: imports_of(name)[0] for name in FILES}
    assert [(name, other) for name in graph for other in graph[name] if layer_of(other) < layer_of(name)] == []
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(FILES)


def test_the_package_never_imports_ansible_and_one_file_imports_the_docker_sdk():
    assert [name for name in FILES if "ansible" in imports_of(name)[1]] == []
    assert [name for name in FILES if "docker" in imports_of(name)[1]] == ["engine.connection"]


def test_the_planner_imports_nothing_that_can_do_io():
    assert imports_of("repair.planner") == ({"core.errors"}, {"__future__", "enum", "typing"})


def test_no_directory_of_the_package_grows_far_past_a_dozen_files():
    sizes = collections.Counter(name.rpartition(".")[0] for name in FILES)
    assert {directory: size for directory, size in sizes.items() if size > 14} == {}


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
