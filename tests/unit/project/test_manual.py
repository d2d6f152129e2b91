"""The manual says nothing that the product does not have. tests/engine/playbooks/test_guides.py runs its commands."""

import importlib
import re

import pytest
import yaml
from support.collection import CHECKOUT
from support.documents import manual
from support.documents.examples import PLUGINS, mistakes_in_command, mistakes_in_yaml, unknown_names

each_page = pytest.mark.parametrize("page", manual.PAGES, ids=manual.label)
PUBLIC = [file for kind in ("modules", "filter", "inventory") for file in CHECKOUT.glob(f"plugins/{kind}/[!_]*.py")]


def mistakes(text):
    found = unknown_names(text)
    for example in manual.examples(text, "yaml"):
        found += mistakes_in_yaml(list(yaml.safe_load_all(example)))
    for command in manual.commands(text):
        found += mistakes_in_command(command)
    return found


def broken_links(page, text):
    for link in manual.links(text):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in manual.anchors(target.read_text())):
            yield link


@each_page
def test_a_page_uses_real_options_and_variables(page):
    assert mistakes(page.read_text()) == []


@pytest.mark.parametrize("file", sorted(PUBLIC), ids=lambda file: file.stem)
def test_a_plugins_examples_use_real_options_and_variables(file):
    examples = importlib.import_module(f"{PLUGINS}.{file.parent.name}.{file.stem}").EXAMPLES
    assert mistakes(f"```yaml\n{examples}\n```") == []


@each_page
def test_a_pages_links_resolve(page):
    assert list(broken_links(page, page.read_text())) == []


def test_the_pages_that_comments_name_exist():
    files = [*CHECKOUT.glob("plugins/**/*.py"), *CHECKOUT.glob("*.yml")]
    named = {page for file in files for page in re.findall(r"\bdocs/[\w/-]+\.md", file.read_text())}
    assert named
    assert [page for page in named if not (CHECKOUT / page).exists()] == []


def test_the_readme_leads_to_every_page():
    linked = {link.partition("#")[0] for link in manual.links((CHECKOUT / "README.md").read_text())}
    assert {manual.label(page) for page in CHECKOUT.glob("docs/*.md")} <= linked


@pytest.mark.parametrize(
    ("language", "example", "named"),
    [
        ("yaml", "lifeboat_nmes: [a]", "lifeboat_nmes"),
        ("yaml", "lifeboat_allow_rebuild: perhaps", "perhaps"),
        ("yaml", "lifeboat_options: {keeps: 3}", "keeps"),
        ("yaml", "lifeboat_sandboxes: [{name: a, health: {http: {prot: 80}}}]", "prot"),
        ("yaml", "- tasks: [lifeboat.recovery.sandbox: {name: a, state: running}]", "running"),
        ("yaml", "- lifeboat.recovery.sandbox_recreate: {name: a}", "container_id"),
        ("yaml", "- lifeboat.recovery.sandbox_save: {name: a}", "sandbox_save"),
        ("sh", "ansible-playbook lifeboat.recovery.sandbox_info", "no playbook"),
        ("sh", "ansible-playbook lifeboat.recovery.host \\\n -e lifeboat_host_sdk=pip", "pip"),
        ("sh", "ansible all -m lifeboat.recovery.sandbox_info -a nme=a", "nme"),
    ],
)
def test_a_wrong_example_is_noticed(language, example, named):
    assert named in " ".join(mistakes(f"```{language}\n{example}\n```"))


def test_a_broken_link_is_noticed():
    text = "[a](README.md#limits) [b](README.md#no-such) [c](#nor-this) [d](docs/none.md)"
    assert list(broken_links(CHECKOUT / "README.md", text)) == ["README.md#no-such", "#nor-this", "docs/none.md"]
