"""The playbook `host`, where Ansible's choice of Python is no good."""

from support.collection import Lifeboat


def test_a_broken_python_is_reported_with_one_that_works():
    run = Lifeboat().playbook("host", "--check", ansible_python_interpreter="/bin/false")
    assert run.returncode == 2, run.stdout
    assert "Set ansible_python_interpreter to /usr/bin/python3" in run.stdout, run.stdout
