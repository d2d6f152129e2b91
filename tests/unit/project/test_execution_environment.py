"""The files from which ansible-builder makes an execution environment."""

import fnmatch
from importlib import metadata

import yaml
from packaging.requirements import Requirement
from support.collection import CHECKOUT


def read(name):
    return yaml.safe_load((CHECKOUT / name).read_text())


def test_the_definition_installs_the_tarball_that_this_version_builds():
    tarball = "{namespace}-{name}-{version}.tar.gz".format(**read("galaxy.yml"))
    definition = read("execution-environment.yml")
    (copied,), (installed,) = definition["additional_build_files"], definition["dependencies"]["galaxy"]["collections"]
    assert copied["src"] == tarball
    assert installed["name"] == f"{copied['dest']}/{tarball}"


def test_the_requirements_ship_with_the_collection_and_are_what_the_tests_run_on():
    files = read("meta/execution-environment.yml")["dependencies"]
    for name in files.values():
        assert (CHECKOUT / name).is_file()
        assert not any(fnmatch.fnmatch(name, pattern) for pattern in read("galaxy.yml")["build_ignore"])
    lines = (CHECKOUT / files["python"]).read_text().splitlines()
    for required in (Requirement(line) for line in lines if not line.startswith("#")):
        assert metadata.version(required.name) in required.specifier
