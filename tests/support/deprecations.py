"""Fails a test during which Ansible warned of a deprecation. Ansible has no setting for that, but it logs them."""

import os

import pytest

# ansible-core 2.16.20 says this of the task that it makes itself to check a role's arguments. Later series word it
# differently, and so still report a task of ours.
_ANSIBLES_OWN = "Using a mapping for `action` is deprecated. Use a string"


@pytest.fixture(scope="session", autouse=True)
def ansible_log(tmp_path_factory):
    """Make one log for each worker, since fixtures that outlive a test copy the environment."""
    (log := tmp_path_factory.mktemp("ansible") / "log").touch()
    os.environ.update(ANSIBLE_LOG_PATH=str(log), ANSIBLE_DEPRECATION_WARNINGS="1")
    return log


@pytest.fixture(autouse=True)
def _no_deprecation_warning(ansible_log):
    yield
    logged = ansible_log.read_text(errors="replace")
    ansible_log.write_text("")
    if found := [each for each in logged.split("[DEPRECATION WARNING]: ")[1:] if not each.startswith(_ANSIBLES_OWN)]:
        pytest.fail("\n".join(f"Ansible warned of a deprecation: {each[:600]}" for each in found), pytrace=False)
