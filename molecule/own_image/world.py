"""A container of the image that the file in LIFEBOAT_OWN_IMAGE describes, or else of the stand-in agent's."""

import contextlib
import os
from pathlib import Path

import yaml
from support.containers.plain import Box, docker, inspect
from support.worlds import image, workstation

STAND_IN = {"folder": "/sandbox", "health": {"http": {"port": 18789, "path": "/health"}, "settle": 0}}
MODULE_OPTIONS = ("paths", "excludes", "health", "timeout")
KEYS = ("image", "folder", "upgrade_to", "run_options", "command", *MODULE_OPTIONS)


def read(file):
    settings = yaml.safe_load(Path(file).read_text())
    if not isinstance(settings, dict) or not {"image", "folder"} <= settings.keys():
        raise ValueError(f"{file} must be a dictionary with `image` and `folder`")
    for key in settings.keys() - KEYS:
        raise ValueError(f"{file} has the unknown key {key}; the keys are {', '.join(KEYS)}")
    for key in ("run_options", "command"):
        if not isinstance(settings.get(key, []), list):
            raise ValueError(f"`{key}` in {file} must be a list of arguments")
    return settings


def volumes_of(container):
    return {mount["Name"] for mount in inspect(container)["Mounts"] if mount["Type"] == "volume"}


def remove(name, earlier_volumes):
    for container in Box(name, None).all():
        volumes = volumes_of(container) - earlier_volumes
        docker("rm", "--force", container)
        for volume in volumes:
            # A parked original shares them with its replacement, and the later of the two frees them.
            docker("volume", "rm", volume, check=False)


@contextlib.contextmanager
def world(client, name, directory):
    with contextlib.ExitStack() as cleanup:
        file = os.environ.get("LIFEBOAT_OWN_IMAGE")
        settings = read(file) if file else {**STAND_IN, "image": cleanup.enter_context(image(client))}
        earlier_volumes = set(docker("volume", "ls", "--quiet").split())
        cleanup.callback(remove, name, earlier_volumes)
        flags, command = settings.get("run_options", ()), settings.get("command", ())
        docker("create", "--pull=never", "--name", name, *flags, settings["image"], *command)
        for volume in volumes_of(name) & earlier_volumes:
            raise ValueError(f"the volume {volume} exists already, and the scenario would overwrite it")
        options = {key: settings[key] for key in MODULE_OPTIONS if key in settings}
        yield workstation(
            directory,
            {"name": name, **options},
            container=name,
            scratch=directory,
            note=f"{settings['folder'].rstrip('/')}/lifeboat-note",
            next_image=settings.get("upgrade_to", settings["image"]),
        )
