"""A new workstation with a systemd of its own and one container, and a repository that names that container."""

import contextlib
import json
import os

from support import worlds
from support.collection import PYTHON, Lifeboat
from support.containers.plain import docker
from support.hosts.watched import Repository, one_liner, workstation
from support.scenes import MEMORY, remember

HEALTH = {"command": ["wget", "-q", "-O", "/dev/null", "http://127.0.0.1:18789/health"], "settle": 0}


@contextlib.contextmanager
def world(client, name, directory):
    with worlds.image(client) as tag, workstation(directory, Lifeboat()) as station:
        docker("run", "--detach", "--name", name, tag)
        remember(name)
        repository = Repository(directory / "repository")
        site = {
            **station.variables,
            "lifeboat_sandboxes": [{"name": name, "store": str(directory / "backups"), "health": HEALTH}],
            "lifeboat_watch_backoff": {"delay": 0},
        }
        (repository.directory / "host_vars").mkdir()
        (repository.directory / "host_vars/localhost.json").write_text(json.dumps(site))
        repository.commit()
        login = {"HOME": station.home, "PATH": os.environ["PATH"], "LC_ALL": "C.UTF-8", **station.manager.env}
        host = {
            "ansible_connection": "local",
            "ansible_python_interpreter": PYTHON,
            # Nothing of molecule's own Ansible reaches the workstation's.
            "as_the_owner": ["env", "-i", *(f"{key}={value}" for key, value in login.items())],
            "one_liner": one_liner(repository.url, "stable"),
            "repository": repository.directory,
            "docker": ["env", *map("=".join, site["lifeboat_watch_environment"].items()), "docker"],
            "container": name,
            "memory": MEMORY,
            "reports": station.reports,
            "log": station.log_file,
        }
        yield {"all": {"hosts": {"workstation": host}}}
