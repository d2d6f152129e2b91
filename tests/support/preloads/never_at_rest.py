"""As a `preload`: a writer that no scheduler holds up. It rewrites a file after each read, except in a pause."""

import itertools
import socket
from pathlib import Path

import docker


def install(container, path):
    client, numbers = docker.APIClient(**docker.utils.kwargs_from_env()), itertools.count()
    receive = socket.recv_fds

    def writing_first(*arguments):
        received = receive(*arguments)
        if received[1] and (state := client.inspect_container(container)["State"])["Status"] == "running":
            Path(f"/proc/{state['Pid']}/root{path}").write_text(f"{next(numbers):09}")
        return received

    socket.recv_fds = writing_first
