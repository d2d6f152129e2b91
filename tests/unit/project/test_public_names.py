"""Every public name of each release still exists, with the same choices and default.

To record a release, run this file with the path of its checkout. It prints the JSON.
"""

import ast
import json
import re
import sys
from pathlib import Path

import pytest
import yaml

CHECKOUT = Path(__file__).resolve().parents[3]
# Each release, with the endings of its names that were changed on purpose. The changelog has the upgrade steps.
CHANGED_SINCE = {"1.0.0": (': workspace defaults to "default"',), "1.1.0": ()}
_VARIABLE = re.compile(r"(?<![\w.])lifeboat_[a-z_]*[a-z]\b")


def yaml_constant(file, name):
    """Return the YAML that a Python file assigns to `name`."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == name:
            return yaml.safe_load(node.value.value) or {}
    return {}


def described(entries, prefix):
    """Yield a line for each option at any depth, and for its type, default and each of its choices."""
    for key, entry in entries.items():
        name = f"{prefix}{key}"
        yield name
        yield f"{name} is {entry.get('type', 'str')}"
        if not entry.get("required"):
            yield f"{name} defaults to {json.dumps(entry.get('default'))}"
        yield from (f"{name} may be {choice}" for choice in entry.get("choices", ()))
        yield from described(entry.get("suboptions", {}), f"{name}.")


def return_keys(entries, prefix):
    for key, entry in entries.items():
        yield f"{prefix}{key}"
        yield from return_keys(entry.get("contains", {}), f"{prefix}{key}.")


def plugins(root, directory):
    """Yield the public plugins of one kind, with their options and documented return keys."""
    for file in (root / "plugins" / directory).glob("[!_]*.py"):
        documentation = yaml_constant(file, "DOCUMENTATION")
        options = documentation.get("options", {})
        for fragment in documentation.get("extends_documentation_fragment", ()):
            if fragment.startswith("lifeboat.recovery."):
                source = root / f"plugins/doc_fragments/{fragment.rpartition('.')[2]}.py"
                options.update(yaml_constant(source, "DOCUMENTATION")["options"])
        yield file.stem
        yield from described(options, f"{file.stem}: ")
        yield from return_keys(yaml_constant(file, "RETURN"), f"{file.stem} returns ")


def roles(root):
    for file in root.glob("roles/*/defaults/main.yml"):
        role = file.parents[1].name
        yield role
        for name, default in yaml.safe_load(file.read_text()).items():
            if not name.startswith("_"):
                yield f"{role}: {name} defaults to {json.dumps(default)}"
    for file in root.glob("roles/*/meta/argument_specs.yml"):
        for name, option in yaml.safe_load(file.read_text())["argument_specs"]["main"]["options"].items():
            yield from (f"{file.parents[1].name}: {name} may be {choice}" for choice in option.get("choices", ()))


def error_codes(root):
    tree = ast.parse((root / "plugins/module_utils/_lifeboat/core/errors.py").read_text())
    (code,) = (node for node in tree.body if isinstance(node, ast.ClassDef) and node.name == "Code")
    for node in code.body:
        if isinstance(node, ast.Assign):
            yield ast.unparse(node.targets[0]).lower().replace("_", "-")


def text_of(root, *patterns):
    return "\n".join(file.read_text() for pattern in patterns for file in root.glob(pattern))


def variables(root):
    """Return the `lifeboat_` names that the source uses and the manual documents."""
    source = text_of(root, "playbooks/**/*.yml", "roles/**/*.yml", "plugins/**/*.py")
    manual = text_of(root, "README.md", "docs/**/*.md")
    return set(_VARIABLE.findall(source)) & set(_VARIABLE.findall(manual))


def tags(node):
    """Yield the tags anywhere in a parsed playbook, except those that are templates."""
    if isinstance(node, dict):
        own = node.get("tags", [])
        yield from (tag for tag in ([own] if isinstance(own, str) else own) if "{{" not in tag)
        yield from tags(list(node.values()))
    elif isinstance(node, list):
        for item in node:
            yield from tags(item)


def public_names(root):
    groups = yaml.safe_load((root / "meta/runtime.yml").read_text())["action_groups"]
    playbooks = [*root.glob("playbooks/[!_]*.yml"), *root.glob("local.yml")]
    found = {
        "modules": plugins(root, "modules"),
        "filters": plugins(root, "filter"),
        "inventory": plugins(root, "inventory"),
        "error codes": error_codes(root),
        "roles": roles(root),
        "variables": variables(root),
        "playbooks": (str(file.relative_to(root)) for file in playbooks),
        "tags": tags([yaml.safe_load(file.read_text()) for file in root.glob("playbooks/**/*.yml")]),
        "action groups": (f"{group}: {module}" for group, modules in groups.items() for module in modules),
    }
    return {kind: sorted(set(names)) for kind, names in found.items()}


@pytest.mark.parametrize("release", CHANGED_SINCE)
def test_every_public_name_of_a_release_still_exists(release):
    current = public_names(CHECKOUT)
    recorded = json.loads((CHECKOUT / f"tests/samples/public-names-{release}.json").read_text())
    assert recorded.keys() == current.keys()
    assert all(recorded.values())
    lost = [f"{kind}: {name}" for kind, names in recorded.items() for name in names if name not in current[kind]]
    assert [name for name in lost if not name.endswith(CHANGED_SINCE[release])] == []


if __name__ == "__main__":
    print(json.dumps(public_names(Path(sys.argv[1])), indent=1))
